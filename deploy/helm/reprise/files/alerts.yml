# For servers scraped as the job `reprise`. On Kubernetes a fleet is a namespace and a service;
# elsewhere those labels are absent, and all servers are one fleet.
groups:
  - name: reprise
    rules:
      - alert: RepriseAbsent
        expr: absent(up{job="reprise"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no server.

      - alert: RepriseDown
        expr: up{job="reprise"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: RepriseNoneReady
        expr: sum by (namespace, service) (reprise_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica is ready for requests.

      # Longer than a drain, and than most downloads.
      - alert: RepriseNotReady
        expr: reprise_ready == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is still loading, or has failed. See its log."

      - alert: RepriseStalled
        expr: reprise_num_requests_running > 0 and rate(reprise_steps_total[2m]) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has requests, and runs no step."

      - alert: RepriseEngineFaults
        expr: increase(reprise_requests_total{code="INTERNAL"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has failed requests with ENGINE_FAULT. See its log."

      - alert: RepriseRefusing
        expr: |
          sum by (namespace, service) (rate(reprise_requests_total{code=~"RESOURCE_EXHAUSTED|UNAVAILABLE"}[5m]))
            / sum by (namespace, service) (rate(reprise_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests meet a full queue or a replica that is not ready."

      - alert: RepriseSlowFirstToken
        expr: |
          histogram_quantile(0.95,
            sum by (namespace, service, le) (rate(reprise_time_to_first_token_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests wait more than 5 s for their first token. Add replicas.

      - alert: RepriseSlowTokens
        expr: |
          histogram_quantile(0.95,
            sum by (namespace, service, le) (rate(reprise_inter_token_latency_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of tokens take more than 0.5 s. Add replicas, or lower --max-sequences.

      - alert: ReprisePreempting
        expr: rate(reprise_num_preemptions_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps pausing requests. Raise --kv-cache-tokens, or lower --max-sequences."

      # Without TLS the gauge is 0.
      - alert: RepriseCertificateExpiring
        expr: (reprise_tls_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A certificate of {{ $labels.instance }} has under 14 days left. Renew it, and send SIGHUP."

      - alert: RepriseCertificateExpiringSoon
        expr: (reprise_tls_certificate_expiry_timestamp_seconds > 0) - time() < 86400
        labels: {severity: critical}
        annotations:
          summary: "Clients of {{ $labels.instance }} cannot connect, or will not within a day. Renew its certificate, and send SIGHUP."

      # Longer than a rollout. A replica that is loading has no fingerprint, and the value 0.
      - alert: RepriseMixedFingerprints
        expr: |
          count by (namespace, service, name) (
            count by (namespace, service, name, fingerprint) (reprise_model_info == 1)) > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Replicas of {{ $labels.name }} may give different answers to one seeded request.
