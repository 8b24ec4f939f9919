apiVersion: 1
providers:
  - name: streamcs
    type: file
    options: {path: /etc/grafana/dashboards}
