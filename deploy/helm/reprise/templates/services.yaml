{{- if eq (int .Values.service.port) (int .Values.service.httpPort) }}
{{- fail "service.port and service.httpPort must differ" }}
{{- end }}
{{- $server := list . "server" }}
{{- $front := list . (ternary "proxy" "server" .Values.proxy.enabled) }}
# The Service that clients call.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "reprise.labels" $front | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "reprise.selector" $front | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .Values.service.port }}
      targetPort: grpc
      {{- if not .Values.proxy.tlsSecret }}
      appProtocol: kubernetes.io/h2c
      {{- end }}
    - name: http
      port: {{ .Values.service.httpPort }}
      targetPort: http
---
# A headless Service, whose name resolves to every ready replica. The proxy, clients that do their
# own balancing, and Prometheus use it.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-replicas
  labels: {{- include "reprise.labels" $server | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "reprise.selector" $server | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, appProtocol: kubernetes.io/h2c}
    - {name: http, port: 8000}
    - {name: metrics, port: 9464}
