{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "reprise.labels" (list . "server") | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    # Scale on running plus waiting requests. The queue alone stays empty until it is too late, and
    # a GPU's utilisation is the same with one stream as with a hundred.
    - type: Pods
      pods:
        metric: {name: reprise_requests_in_flight}
        target: {type: AverageValue, averageValue: "{{ .Values.autoscaling.requestsPerReplica }}"}
  behavior:
    # Scale down slowly: a replica is slow to load, and its prefix cache is lost when it stops.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
{{- end }}
