global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: reprise # The alert rules select this job name.
    static_configs:
      - targets: ["reprise:9464"]
