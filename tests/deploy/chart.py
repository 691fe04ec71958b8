"""Renders the Helm chart."""

import yaml

CHART = "deploy/helm/reprise"
# Between them, these and the defaults take every branch of the templates.
EVERYTHING = [
    "apiKeySecret=keys,hubTokenSecret=hub,modelClaim=models,proxy.tlsSecret=tls",
    "autoscaling.enabled=true,runtimeClassName=nvidia,nodeSelector.card=h100",
    "gpu.groups={109}",
    "tolerations[0].operator=Exists,imagePullSecrets[0].name=registry",
    "args[0]=--max-context=512,env[0].name=REPRISE_EAGER,env[0].value=on",
]
MONITORING = "monitoring.serviceMonitor=true,monitoring.alerts=true"
BARE = ["proxy.enabled=false,image=reprise:cpu,gpu.count=0"]


def release(*settings):
    """Helm's arguments for a release with these settings."""
    return ["llm", CHART, "-n", "models", *(f"--set={line}" for line in settings)]


def render(case, *settings):
    """Returns the rendered Kubernetes objects, by "Kind/name"."""
    text = case.command("helm", "template", *release(*settings)).stdout
    objects = filter(None, yaml.safe_load_all(text))
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in objects}
