{{/* The next two templates take a list: the root context, and the component, "server" or "proxy". */}}
{{- define "reprise.selector" -}}
app.kubernetes.io/name: reprise
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "reprise.labels" -}}
{{ include "reprise.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* The pod settings that both components share. Takes the same list as reprise.selector. */}}
{{- define "reprise.pod" -}}
{{- $values := (first .).Values -}}
terminationGracePeriodSeconds: {{ add $values.drain.delay $values.drain.timeout 10 }}
automountServiceAccountToken: false
# A Service named reprise would set REPRISE_ variables, which stand for flags.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- if and (eq (last .) "server") $values.gpu.groups }}
  supplementalGroups: {{ toJson $values.gpu.groups }}
{{- end }}
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "reprise.container" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the same list as reprise.selector. */}}
{{- define "reprise.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "reprise.selector" . | nindent 8 }}
{{- end }}

{{/* The counterpart of deploy/haproxy/replicas.cfg, which finds the replicas in DNS. */}}
{{- define "reprise.replicas.cfg" -}}
{{- $host := printf "%s-replicas.%s.svc.%s" .Release.Name .Release.Namespace .Values.clusterDomain }}
{{- /* More server slots than replicas, because the proxy restarts when this number changes. */}}
{{- $slots := max 64 (mul 2 .Values.replicas) (mul 2 .Values.autoscaling.maxReplicas) -}}
resolvers cluster
    parse-resolv-conf
    accepted_payload_size 8192

frontend reprise
    bind :50051 {{ if .Values.proxy.tlsSecret }}ssl crt /etc/tls/server.pem alpn h2{{ else }}proto h2{{ end }}
    use_backend conversations if { req.hdr(x-conversation-id) -m len 1: }
    default_backend replicas

frontend readiness
    bind :8404
    monitor-uri /ready
    monitor fail if { nbsrv(replicas) eq 0 }

backend replicas
    balance leastconn
    server-template r {{ $slots }} {{ $host }}:50051 check port 9464 resolvers cluster init-addr none

backend conversations
    balance hdr(x-conversation-id)
    # Each proxy gets the addresses in another order, and all must pick the same replica.
    .if version_atleast(3.0)
    default-server hash-key addr
    .endif
    server-template r {{ $slots }} {{ $host }}:50051 check port 9464 resolvers cluster init-addr none

frontend reprise_http from http
    bind :8000{{ if .Values.proxy.tlsSecret }} ssl crt /etc/tls/server.pem alpn http/1.1{{ end }}
    use_backend http_conversations if { req.hdr(x-conversation-id) -m len 1: }
    default_backend http_replicas

backend http_replicas from http
    balance leastconn
    server-template r {{ $slots }} {{ $host }}:8000 check resolvers cluster init-addr none

backend http_conversations from http
    balance hdr(x-conversation-id)
    .if version_atleast(3.0)
    default-server hash-key addr
    .endif
    server-template r {{ $slots }} {{ $host }}:8000 check resolvers cluster init-addr none
{{ end }}
