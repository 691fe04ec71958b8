{{- if not (regexMatch "^[a-z][a-z0-9-]*$" .Release.Name) }}
{{- fail "the release's name also names a Service, so it must start with a letter and have no dot" }}
{{- end }}
{{- $server := list . "server" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "reprise.labels" $server | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {{ toJson .Values.rollingUpdate }}
  # Time for cached DNS answers to expire, so that the proxy has a new replica before an old one goes.
  minReadySeconds: 45
  progressDeadlineSeconds: 3600 # A download may be long.
  selector:
    matchLabels: {{- include "reprise.selector" $server | nindent 6 }}
  template:
    metadata:
      labels: {{- include "reprise.labels" $server | nindent 8 }}
    spec:
      {{- include "reprise.pod" $server | nindent 6 }}
      {{- include "reprise.spread" $server | nindent 6 }}
      {{- range $field, $value := pick .Values "runtimeClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: reprise
          image: {{ .Values.image | quote }}
          {{- include "reprise.container" . | nindent 10 }}
          args: {{ prepend (.Values.args | default list) "serve" | toJson }}
          env:
            - {name: REPRISE_MODEL, value: {{ .Values.model | quote }}}
            - {name: REPRISE_DRAIN_DELAY, value: "{{ int .Values.drain.delay }}"}
            - {name: REPRISE_DRAIN_TIMEOUT, value: "{{ int .Values.drain.timeout }}"}
            {{- /* An API server refuses a name that comes twice. */}}
            {{- $names := list }}
            {{- range .Values.env }}{{ $names = append $names .name }}{{ end }}
            {{- if not (has "REPRISE_LOG_FORMAT" $names) }}
            - {name: REPRISE_LOG_FORMAT, value: json}
            {{- end }}
            {{- if .Values.apiKeySecret }}
            - {name: REPRISE_API_KEY_FILE, value: /etc/reprise/keys}
            {{- end }}
            {{- with .Values.hubTokenSecret }}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: token}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9464}
          # Liveness passes while the model loads, so a long download needs no initial delay.
          startupProbe:
            grpc: {port: 50051, service: liveness}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            grpc: {port: 50051, service: liveness}
            timeoutSeconds: 5
            terminationGracePeriodSeconds: 5 # A failed engine has nothing to drain.
          readinessProbe:
            grpc: {port: 50051}
            periodSeconds: 5
            timeoutSeconds: 3
          {{- $resources := deepCopy (.Values.resources | default dict) }}
          {{- if .Values.gpu.count }}
          {{- $resources = merge $resources (dict "limits" (dict .Values.gpu.resource .Values.gpu.count)) }}
          {{- end }}
          resources: {{ toJson $resources }}
          volumeMounts:
            - {name: models, mountPath: /models}
            {{- if .Values.apiKeySecret }}
            - {name: keys, mountPath: /etc/reprise, readOnly: true}
            {{- end }}
      volumes:
        - name: models
          {{- with .Values.modelClaim }}
          persistentVolumeClaim: {claimName: {{ quote . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with .Values.apiKeySecret }}
        - name: keys
          secret: {secretName: {{ quote . }}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "reprise.labels" $server | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "reprise.selector" $server | nindent 6 }}
