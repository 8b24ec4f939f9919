global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - rules.yml

# By DNS, so that `docker compose up --scale scorer=3` is scraped whole.
scrape_configs:
  - job_name: scorer
    dns_sd_configs: [{names: [scorer], type: A, port: 9108, refresh_interval: 10s}]
  - job_name: labeller
    dns_sd_configs: [{names: [labeller], type: A, port: 9109, refresh_interval: 10s}]
  - job_name: gateway
    dns_sd_configs: [{names: [gateway], type: A, port: 9112, refresh_interval: 10s}]
  - job_name: trainer
    dns_sd_configs: [{names: [trainer], type: A, port: 9110, refresh_interval: 10s}]
  - job_name: watcher
    dns_sd_configs: [{names: [watcher], type: A, port: 9113, refresh_interval: 10s}]
  - job_name: console
    dns_sd_configs: [{names: [console], type: A, port: 9114, refresh_interval: 10s}]
