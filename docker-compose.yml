# docker compose up    serves ./models on the CPU. See docs/docker.md.
services:
  denserve:
    image: denserve:cpu
    build:
      context: .
      target: cpu
    pull_policy: never  # Built here when missing; `up --build` rebuilds.
    ports:
      - "127.0.0.1:${DENSERVE_PORT:-8000}:8000"
    environment:
      # Any value turns the Host check on. Addresses and names with no dots, such as "denserve", always pass it.
      DENSERVE_ALLOWED_HOSTS: ${DENSERVE_ALLOWED_HOSTS:-localhost}
      # With no value, these are passed on only when set. An empty list of keys is an error.
      DENSERVE_WORKERS:
      DENSERVE_API_KEYS:
      DENSERVE_PREDICTION_LOG:  # /logs turns the log on.
      DENSERVE_PREDICTION_LOG_BYTES:
      DENSERVE_ACCEPT_OUTCOMES:
      DENSERVE_OUTCOME_KEYS:
    volumes:
      - logs:/logs
      - type: bind
        source: ./models
        target: /models
        read_only: true
        bind:
          create_host_path: false
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 35s  # Accepted work has 30 s to finish.

  # docker compose run --rm --user "$(id -u):$(id -g)" train train data/FILE.csv --target COLUMN --name NAME
  train:
    profiles: [train]
    image: denserve:train
    build:
      context: .
      target: train
    pull_policy: never
    init: true  # As process 1, Python would ignore SIGTERM.
    environment:
      DENSERVE_API_KEYS:  # For --confirm.
    group_add: ["10001"]  # The service's group, which may read and write the log.
    volumes:
      - logs:/logs
      # Left to Docker, a missing folder would be made for root.
      - type: bind
        source: ./data
        target: /data
        read_only: true
        bind:
          create_host_path: false
      - type: bind
        source: ./models
        target: /models
        bind:
          create_host_path: false
    security_opt: ["no-new-privileges:true"]

  # docker compose --profile monitoring up
  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports:
      - "127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"
    environment:
      DENSERVE_API_KEYS:
    # Prometheus takes a key only from a file. It gets the first, or an empty file when keys are off.
    entrypoint:
      - /bin/sh
      - -c
      - printf %s "$${DENSERVE_API_KEYS%%,*}" > /tmp/denserve-key && exec "$$@"
      - sh
    command: [/bin/prometheus, --config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./deploy/monitoring/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    ports:
      - "127.0.0.1:${GRAFANA_PORT:-3000}:3000"
    environment:
      # Anyone on this machine may look, and there is no account, so no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/denserve.json
      # Each of these would call out.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    volumes:
      - ./deploy/monitoring/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/monitoring/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  logs:
  prometheus:
