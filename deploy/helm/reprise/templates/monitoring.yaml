{{- $server := list . "server" }}
{{- $labels := merge (include "reprise.labels" $server | fromYaml) (.Values.monitoring.labels | default dict) }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name # The alert rules select the job `reprise`.
  selector:
    matchLabels: {{- include "reprise.selector" $server | nindent 6 }}
  endpoints:
    - {port: metrics, interval: 15s}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
