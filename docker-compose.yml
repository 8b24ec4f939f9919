# Kafka, the workers, the console, simulated traffic, Prometheus and Grafana. The console is at
# http://127.0.0.1:8070, and the dashboard at http://127.0.0.1:3000.
# `make stack` runs the same commands, less Grafana, without Docker.
name: streamcs

x-streamcs: &streamcs
  build: {context: ., dockerfile: deploy/Dockerfile}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  volumes: ["./deploy/demo.toml:/etc/streamcs.toml:ro", "key:/var/lib/streamcs-key"]
  environment: &environment
    STREAMCS_CONFIG: /etc/streamcs.toml
    STREAMCS_BROKERS: kafka:19092
    STREAMCS_METRICS_HOST: 0.0.0.0
    STREAMCS_LOG_FORMAT: json
    STREAMCS_STATE_DIR: /var/lib/streamcs
    XDG_CONFIG_HOME: /var/lib/streamcs-key  # the first worker makes the hash key here

x-worker: &worker
  <<: *streamcs
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    topics: {condition: service_completed_successfully}

x-health: &health
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 60s

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      <<: *health
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]
      timeout: 20s

  topics:
    <<: *streamcs
    command: [topics, create]
    depends_on:
      kafka: {condition: service_healthy}

  scorer:
    <<: *worker
    command: [scorer]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9108/healthz')"]

  labeller:
    <<: *worker
    command: [labeller]
    volumes: ["./deploy/demo.toml:/etc/streamcs.toml:ro", "key:/var/lib/streamcs-key", "cases:/var/lib/streamcs"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9109/healthz')"]

  trainer:
    <<: *worker
    command: [trainer]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9110/healthz')"]

  watcher:
    <<: *worker
    command: [watcher]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9113/healthz')"]

  # Set STREAMCS_GATEWAY_TOKEN for anything but a trial.
  gateway:
    <<: *worker
    command: [gateway]
    ports: ["127.0.0.1:8090:8090"]
    environment:
      <<: *environment
      STREAMCS_GATEWAY_HOST: 0.0.0.0
      STREAMCS_GATEWAY_TOKEN: ${STREAMCS_GATEWAY_TOKEN:-demo}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9112/healthz')"]

  # `docker compose logs console` has the link at which the first admin chooses a password.
  console:
    <<: *worker
    command: [console]
    ports: ["127.0.0.1:8070:8070"]
    volumes: ["./deploy/demo.toml:/etc/streamcs.toml:ro", "key:/var/lib/streamcs-key", "console:/var/lib/streamcs"]
    environment:
      <<: *environment
      STREAMCS_CONSOLE_HOST: 0.0.0.0
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8070/healthz')"]

  # About five hours of traffic. Started again, it repeats its ids: use `docker compose down -v` first.
  traffic:
    <<: *streamcs
    command: [simulate, --days, "2000", --per-day, "2000", --rate, "200"]
    depends_on:
      scorer: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/benefit.json
    depends_on:
      prometheus: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
  key:
  cases:
  console:
  prometheus:
  grafana:
