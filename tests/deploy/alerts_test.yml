# For `promtool test rules`. Replica a has the fault. Replica b is healthy, or just short of it.
rule_files: [../../deploy/helm/reprise/files/alerts.yml]
evaluation_interval: 1m

tests:
  - name: no target
    interval: 1m
    input_series:
      - {series: 'up{job="node"}', values: 1x10}
      - {series: 'up{job="reprise"}', values: 1 1 stale}
    alert_rule_test:
      - {alertname: RepriseAbsent, eval_time: 6m}
      - alertname: RepriseAbsent
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: reprise}
            exp_annotations: {summary: Prometheus knows of no server.}

  - name: a restart is not an outage
    interval: 1m
    input_series:
      - {series: 'up{job="reprise", instance="a"}', values: 1 0 0 0}
      - {series: 'up{job="reprise", instance="b"}', values: 1 1 0 0}
      - {series: 'up{job="node", instance="c"}', values: 0 0 0 0}
    alert_rule_test:
      - alertname: RepriseDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: reprise, instance: a}
            exp_annotations: {summary: a does not answer scrapes.}

  - name: readiness, for each fleet
    interval: 1m
    input_series:
      - {series: 'reprise_ready{service="x", instance="a"}', values: 0x30}
      - {series: 'reprise_ready{service="y", instance="b"}', values: 0x15 1x15}
      - {series: 'reprise_ready{service="y", instance="c"}', values: 1x30}
    alert_rule_test:
      - {alertname: RepriseNoneReady, eval_time: 4m}
      - alertname: RepriseNoneReady
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, service: x}
            exp_annotations: {summary: No replica is ready for requests.}
      - {alertname: RepriseNotReady, eval_time: 15m}
      - alertname: RepriseNotReady
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, service: x, instance: a}
            exp_annotations: {summary: "a is still loading, or has failed. See its log."}

  - name: an idle or a busy engine has not stalled
    interval: 30s
    input_series:
      - {series: 'reprise_num_requests_running{instance="a"}', values: 3x20}
      - {series: 'reprise_steps_total{instance="a"}', values: 0 50 100x20}
      - {series: 'reprise_num_requests_running{instance="b"}', values: 3x20}
      - {series: 'reprise_steps_total{instance="b"}', values: 0+1x20}
      - {series: 'reprise_num_requests_running{instance="c"}', values: 0x20}
      - {series: 'reprise_steps_total{instance="c"}', values: 100x20}
    alert_rule_test:
      - alertname: RepriseStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a has requests, and runs no step."}

  - name: one fault is enough, and passes
    interval: 1m
    input_series:
      - {series: 'reprise_requests_total{instance="a", code="INTERNAL"}', values: 0 0 1x20}
      - {series: 'reprise_requests_total{instance="b", code="INTERNAL"}', values: 0x20}
      - {series: 'reprise_requests_total{instance="b", code="CANCELLED"}', values: 0+9x20}
    alert_rule_test:
      - alertname: RepriseEngineFaults
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, code: INTERNAL}
            exp_annotations: {summary: a has failed requests with ENGINE_FAULT. See its log.}
      - {alertname: RepriseEngineFaults, eval_time: 15m}

  - name: refusals count, and clients' mistakes do not
    interval: 1m
    input_series:
      - {series: 'reprise_requests_total{service="x", code="OK"}', values: 0+92x10}
      - {series: 'reprise_requests_total{service="x", code="RESOURCE_EXHAUSTED"}', values: 0+4x10}
      - {series: 'reprise_requests_total{service="x", code="UNAVAILABLE"}', values: 0+4x10}
      - {series: 'reprise_requests_total{service="y", code="INVALID_ARGUMENT"}', values: 0+96x10}
      - {series: 'reprise_requests_total{service="y", code="RESOURCE_EXHAUSTED"}', values: 0+4x10}
      - {series: 'reprise_requests_total{service="idle", code="UNAVAILABLE"}', values: 0x10}
    alert_rule_test:
      - alertname: RepriseRefusing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, service: x}
            exp_annotations:
              summary: 8% of requests meet a full queue or a replica that is not ready.

  - name: 6% are slow in one fleet, and 4% in the other
    interval: 1m
    input_series:
      - {series: 'reprise_time_to_first_token_seconds_bucket{service="x", le="5"}', values: 0+94x15}
      - {series: 'reprise_time_to_first_token_seconds_bucket{service="x", le="10"}', values: 0+100x15}
      - {series: 'reprise_time_to_first_token_seconds_bucket{service="x", le="+Inf"}', values: 0+100x15}
      - {series: 'reprise_time_to_first_token_seconds_bucket{service="y", le="5"}', values: 0+96x15}
      - {series: 'reprise_time_to_first_token_seconds_bucket{service="y", le="10"}', values: 0+100x15}
      - {series: 'reprise_time_to_first_token_seconds_bucket{service="y", le="+Inf"}', values: 0+100x15}
      - {series: 'reprise_inter_token_latency_seconds_bucket{service="x", le="0.5"}', values: 0+96x15}
      - {series: 'reprise_inter_token_latency_seconds_bucket{service="x", le="1"}', values: 0+100x15}
      - {series: 'reprise_inter_token_latency_seconds_bucket{service="x", le="+Inf"}', values: 0+100x15}
      - {series: 'reprise_inter_token_latency_seconds_bucket{service="y", le="0.5"}', values: 0+94x15}
      - {series: 'reprise_inter_token_latency_seconds_bucket{service="y", le="1"}', values: 0+100x15}
      - {series: 'reprise_inter_token_latency_seconds_bucket{service="y", le="+Inf"}', values: 0+100x15}
    alert_rule_test:
      - {alertname: RepriseSlowFirstToken, eval_time: 9m}
      - alertname: RepriseSlowFirstToken
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, service: x}
            exp_annotations:
              summary: Over 5% of requests wait more than 5 s for their first token. Add replicas.
      - alertname: RepriseSlowTokens
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, service: "y"}
            exp_annotations:
              summary: Over 5% of tokens take more than 0.5 s. Add replicas, or lower --max-sequences.

  - name: pauses
    interval: 1m
    input_series:
      - {series: 'reprise_num_preemptions_total{instance="a"}', values: 0+7x20}
      - {series: 'reprise_num_preemptions_total{instance="b"}', values: 0+5x20}
    alert_rule_test:
      - alertname: ReprisePreempting
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a keeps pausing requests. Raise --kv-cache-tokens, or lower --max-sequences.

  - name: fingerprints differ within a model, and not by a replica that loads
    interval: 1m
    input_series:
      - {series: 'reprise_model_info{instance="a", name="m", fingerprint="1"}', values: 1x60}
      - {series: 'reprise_model_info{instance="b", name="m", fingerprint="2"}', values: 1x60}
      - {series: 'reprise_model_info{instance="c", name="n", fingerprint="3"}', values: 1x60}
      - {series: 'reprise_model_info{instance="d", name="n", fingerprint="3"}', values: 1x60}
      - {series: 'reprise_model_info{instance="e", name="n"}', values: 0x60}
    alert_rule_test:
      - {alertname: RepriseMixedFingerprints, eval_time: 59m}
      - alertname: RepriseMixedFingerprints
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, name: m}
            exp_annotations:
              summary: Replicas of m may give different answers to one seeded request.

  # The test's clock starts at 0. Replica a's certificate ends after 14 days and 1 hour, b's after
  # 30 days, and c's after 1 day and 1 hour until it is renewed. Replica d has no TLS.
  - name: certificates that run out
    interval: 1m
    input_series:
      - {series: 'reprise_tls_certificate_expiry_timestamp_seconds{instance="a"}', values: 1213200x90}
      - {series: 'reprise_tls_certificate_expiry_timestamp_seconds{instance="b"}', values: 2592000x90}
      - {series: 'reprise_tls_certificate_expiry_timestamp_seconds{instance="c"}', values: 90000x65 2592000x25}
      - {series: 'reprise_tls_certificate_expiry_timestamp_seconds{instance="d"}', values: 0x90}
    alert_rule_test:
      - {alertname: RepriseCertificateExpiringSoon, eval_time: 59m}
      - alertname: RepriseCertificateExpiringSoon
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: critical, instance: c}
            exp_annotations:
              summary: Clients of c cannot connect, or will not within a day. Renew its certificate, and send SIGHUP.
      - {alertname: RepriseCertificateExpiring, eval_time: 69m}
      - alertname: RepriseCertificateExpiring
        eval_time: 72m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A certificate of a has under 14 days left. Renew it, and send SIGHUP."}
