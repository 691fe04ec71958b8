# Build the image from the project's Dockerfile, and push it to where the cluster can pull it. Give
# each build a new tag, because a node does not pull a tag that it already has.
image: reprise:cuda
imagePullSecrets: []

model: Qwen/Qwen3-0.6B
# More flags of `reprise serve`, such as [--max-context=8192].
args: []
# More variables, as in a container's `env`. The log is JSON unless REPRISE_LOG_FORMAT is here.
env: []

# Names of Secrets in the release's namespace.
apiKeySecret: "" # Its entry `keys` has one key a line. Without it, the whole cluster may call.
hubTokenSecret: "" # Its entry `token` is HF_TOKEN.

# Mounted at /models, where downloads go. Without a claim, each new pod downloads the model.
modelClaim: ""

# The GPUs of each replica. Set the count to 0 for the image reprise:cpu.
gpu:
  resource: nvidia.com/gpu
  count: 1
  groups: [] # For AMD or Intel, the nodes' `stat -c %g /dev/dri/renderD128`.
# On the CPU, set both the CPU and the memory limit: the server derives its thread count and its KV
# cache's size from them. It will use all that memory, so set the requests equal to the limits.
resources:
  requests: {cpu: "2", memory: 4Gi}
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

replicas: 2 # Without autoscaling.
# A rollout starts a new replica before it stops an old one. With no spare GPU, swap the two numbers.
rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
# How many replicas a node's drain may take at once.
disruptionBudget: 1

# In seconds. After SIGTERM a replica accepts requests for `delay`, while the proxy notices, and
# then gives its streams `timeout` to finish. Kubernetes waits for both and 10 s more, 620 s in all.
drain:
  delay: 10
  timeout: 600

# Needs prometheus-adapter, with the rule in ../prometheus-adapter.yaml.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  requestsPerReplica: 32 # Running plus waiting. Keep it below --max-sequences.

# Both need the Prometheus Operator.
monitoring:
  serviceMonitor: false
  alerts: false # The rules cover every release, so one release is enough.
  labels: {} # The labels that your Prometheus selects by, such as {release: kube-prometheus-stack}.

# Without the proxy, the Service leads straight to the replicas, for a gRPC balancer of your own.
proxy:
  enabled: true
  image: haproxy:3.2-alpine
  replicas: 2
  tlsSecret: "" # Of type kubernetes.io/tls. TLS ends at the proxy.
  resources:
    requests: {cpu: 200m, memory: 256Mi}

service:
  type: ClusterIP
  port: 50051 # For gRPC.
  httpPort: 8000
  annotations: {}
clusterDomain: cluster.local
