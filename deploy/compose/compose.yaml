# One server, with Prometheus and Grafana. Nothing here asks for a key or a password, so every port
# is published on loopback only.
name: reprise

services:
  reprise:
    image: reprise:cpu
    build: {context: ../.., target: cpu}
    environment: # A variable with no value here is passed on from the host, if it is set there.
      REPRISE_MODEL:
      HF_TOKEN:
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:50051:50051", "127.0.0.1:9464:9464"]
    volumes: ["models:/models"]
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 35s # The drain takes up to 30 s.
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../helm/reprise/files/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone may look, and there is no account to log in to.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      # No usage reports, update checks or downloads.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/reprise.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/reprise.yml:ro
      - ../grafana:/etc/grafana/dashboards:ro
    restart: unless-stopped

volumes:
  models:
  prometheus:
