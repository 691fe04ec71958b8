{{- if .Values.proxy.enabled }}
{{- $proxy := list . "proxy" }}
{{- $files := dict "balancing.cfg" (.Files.Get "files/balancing.cfg") "replicas.cfg" (include "reprise.replicas.cfg" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-proxy
  labels: {{- include "reprise.labels" $proxy | nindent 4 }}
data: {{- toYaml $files | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-proxy
  labels: {{- include "reprise.labels" $proxy | nindent 4 }}
spec:
  replicas: {{ .Values.proxy.replicas }}
  progressDeadlineSeconds: 3600 # The proxy is not ready until a replica is.
  selector:
    matchLabels: {{- include "reprise.selector" $proxy | nindent 6 }}
  template:
    metadata:
      labels: {{- include "reprise.labels" $proxy | nindent 8 }}
      annotations:
        checksum/config: {{ toJson $files | sha256sum }}
    spec:
      {{- include "reprise.pod" $proxy | nindent 6 }}
      {{- include "reprise.spread" $proxy | nindent 6 }}
      containers:
        - name: haproxy
          image: {{ .Values.proxy.image | quote }}
          {{- include "reprise.container" . | nindent 10 }}
          command: [haproxy, -W, -db, -f, /etc/haproxy]
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {port: 8404, path: /ready}
            periodSeconds: 2
          # After this hook, the image's stop signal, SIGUSR1, lets the streams finish.
          lifecycle:
            preStop:
              exec: {command: [sleep, "{{ int .Values.drain.delay }}"]}
          resources: {{ toJson .Values.proxy.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/haproxy, readOnly: true}
            {{- if .Values.proxy.tlsSecret }}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Release.Name }}-proxy}
        {{- with .Values.proxy.tlsSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            items: # HAProxy looks for the key beside the certificate.
              - {key: tls.crt, path: server.pem}
              - {key: tls.key, path: server.pem.key}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-proxy
  labels: {{- include "reprise.labels" $proxy | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "reprise.selector" $proxy | nindent 6 }}
{{- else if .Values.proxy.tlsSecret }}
{{- fail "proxy.tlsSecret needs proxy.enabled, because TLS ends at the proxy" }}
{{- end }}
