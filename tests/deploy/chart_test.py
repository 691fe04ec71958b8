"""The Helm chart: what it renders, and what a real Kubernetes API server says of that."""

import json
import os
import secrets
import ssl
import urllib.request
from pathlib import Path

import yaml

from tests.clients.harness import ROOT, TIMEOUT, Case, Daemon, Server, free_port
from tests.deploy.chart import BARE, CHART, EVERYTHING, MONITORING, release, render


def pod_of(objects, name="llm"):
    return objects[f"Deployment/{name}"]["spec"]["template"]


def selects(selector, labelled):
    return selector.items() <= labelled["metadata"]["labels"].items()


class TemplateTest(Case):
    def test_lint(self):
        for settings in ([], BARE, [*EVERYTHING, MONITORING]):
            self.command("helm", "lint", "--strict", *release(*settings)[1:])

    def test_mistakes_are_refused(self):
        for setting, cause in [
            ("replica=3", "replica"),
            ("drain.delay=1", "delay"),
            ("gpu.count=2", "count"),
            ("model=null", "missing property 'model'"),
            ("drain.delay=null", "missing property 'delay'"),
            ("gpu=null", "missing property 'gpu'"),
            ("proxy.enabled=false,proxy.tlsSecret=tls", "needs proxy.enabled"),
        ]:
            result = self.command("helm", "template", *release(setting), status=1)
            self.assertIn(cause, result.stderr)

    def test_a_name_that_no_service_may_have_is_refused(self):
        for name in ("qwen3-0.6b", "8b"):
            result = self.command("helm", "template", name, CHART, status=1)
            self.assertIn("names a Service", result.stderr)

    def test_lists_and_maps_may_be_null(self):
        nulls = "args=null,env=null,resources=null,monitoring.labels=null"
        (container,) = pod_of(render(self, MONITORING, nulls))["spec"]["containers"]
        self.assertEqual(container["args"], ["serve"])
        self.assertEqual(container["resources"], {"limits": {"nvidia.com/gpu": 1}})

    def test_only_replicas_join_the_cards_group(self):
        objects = render(self, "gpu.groups={109}")
        for name, groups in [("llm", [109]), ("llm-proxy", None)]:
            context = pod_of(objects, name)["spec"]["securityContext"]
            self.assertEqual(context.get("supplementalGroups"), groups)

    def test_the_default_pod(self):
        pod = pod_of(render(self))["spec"]
        (container,) = pod["containers"]
        variables = {item["name"]: item["value"] for item in container["env"]}
        self.assertEqual(variables["REPRISE_DRAIN_DELAY"], "10")
        self.assertEqual(variables["REPRISE_DRAIN_TIMEOUT"], "600")
        self.assertEqual(pod["terminationGracePeriodSeconds"], 620)
        self.assertEqual(container["resources"]["limits"], {"nvidia.com/gpu": 1})
        self.assertEqual(container["livenessProbe"]["grpc"]["service"], "liveness")
        self.assertEqual(container["readinessProbe"]["grpc"], {"port": 50051})

    def test_a_gpu_joins_other_limits_and_only_if_asked_for(self):
        for count, gpu in [(1, {"amd.com/gpu": 1}), (0, {})]:
            settings = (
                f"gpu.resource=amd.com/gpu,gpu.count={count},resources.limits.cpu=4"
            )
            (container,) = pod_of(render(self, settings))["spec"]["containers"]
            self.assertEqual(container["resources"]["limits"], {"cpu": 4} | gpu)

    def test_the_server_takes_the_pods_arguments_and_variables(self):
        (container,) = pod_of(render(self, *EVERYTHING))["spec"]["containers"]
        variables = {item["name"]: item.get("value", "") for item in container["env"]}
        self.assertEqual(container["args"][0], "serve")
        variables["REPRISE_API_KEY_FILE"] = str(self.save("keys", "secret\n"))
        server = Server(self, *container["args"][1:], **variables)
        self.assertEqual(json.loads(server.log().splitlines()[0])["level"], "info")
        flags = self.command(server.process.args[0], "serve", "--help").stdout.split()
        for name in variables.keys() - {"HF_TOKEN"}:
            self.assertIn(
                name.replace("REPRISE_", "--").replace("_", "-").lower(), flags
            )

    def test_selectors_find_their_objects(self):
        for settings, front in [([], "llm-proxy"), (BARE, "llm")]:
            objects = render(self, MONITORING, *settings)
            pods = {name: pod_of(objects, name) for name in {"llm", front}}
            for name, expected in [
                ("Service/llm", front),
                ("Service/llm-replicas", "llm"),
                ("PodDisruptionBudget/llm", "llm"),
            ]:
                selector = objects[name]["spec"]["selector"]
                selector = selector.get("matchLabels", selector)
                found = [name for name, pod in pods.items() if selects(selector, pod)]
                self.assertEqual(found, [expected])
            monitor = objects["ServiceMonitor/llm"]["spec"]
            service = objects["Service/llm-replicas"]
            self.assertTrue(selects(monitor["selector"]["matchLabels"], service))
            self.assertEqual(
                service["metadata"]["labels"][monitor["jobLabel"]], "reprise"
            )
            ports = {port["name"]: port["port"] for port in service["spec"]["ports"]}
            self.assertEqual(ports[monitor["endpoints"][0]["port"]], 9464)

    def test_the_autoscaler_owns_the_count_and_reads_the_adapters_metric(self):
        objects = render(self, "autoscaling.enabled=true")
        self.assertNotIn("replicas", objects["Deployment/llm"]["spec"])
        (metric,) = objects["HorizontalPodAutoscaler/llm"]["spec"]["metrics"]
        adapter = (ROOT / "deploy/helm/prometheus-adapter.yaml").read_text()
        (rule,) = yaml.safe_load(adapter)["rules"]["custom"]
        self.assertEqual(metric["pods"]["metric"]["name"], rule["name"]["as"])

    def test_the_rules_arrive_unchanged(self):
        rules = yaml.safe_load((ROOT / CHART / "files/alerts.yml").read_text())
        self.assertEqual(render(self, MONITORING)["PrometheusRule/llm"]["spec"], rules)


class ApiServerTest(Case):
    """The API server has no nodes or controllers, so it admits objects but runs nothing."""

    def start_api_server(self):
        store, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        Daemon(
            *(
                self,
                "etcd",
                f"--listen-client-urls={store}",
                f"--advertise-client-urls={store}",
            ),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
            f"--initial-cluster=default={peers}",
        )
        certificate, key = self.make_certificate()
        port, self.token = free_port(), secrets.token_hex()
        self.url = f"https://127.0.0.1:{port}"
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(
                context=ssl.create_default_context(cafile=certificate)
            ),
        )
        tokens = self.save("tokens", f"{self.token},test,1,system:masters\n")
        server = Daemon(
            *(
                self,
                "kube-apiserver",
                f"--etcd-servers={store}",
                f"--secure-port={port}",
            ),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *(
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.0.0.0/24",
            ),
            *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"),
            *(f"--token-auth-file={tokens}", "--anonymous-auth=false"),
            *(
                f"--service-account-key-file={certificate}",
                f"--service-account-signing-key-file={key}",
            ),
            "--service-account-issuer=test",
            "--disable-admission-plugins=ServiceAccount,RuntimeClass",
        )
        server.await_true(lambda: self.api("/readyz"), "it is ready")
        self.cluster = {
            "HELM_KUBEAPISERVER": self.url,
            "HELM_KUBECAFILE": str(certificate),
            "HELM_KUBETOKEN": self.token,
        }

    def api(self, path, body=None):
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/yaml",
        }
        request = urllib.request.Request(
            self.url + path, body and body.encode(), headers
        )
        with self.opener.open(request, timeout=TIMEOUT) as response:
            return response.read()

    def install(self, *settings, status=0):
        words = ("helm", "upgrade", "--install", *release(*settings))
        return self.command(*words, status=status, **self.cluster)

    def test_it_admits_the_chart_under_the_restricted_policy(self):
        self.start_api_server()
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = {"metadata": {"name": "models", "labels": labels}}
        self.api("/api/v1/namespaces", json.dumps(namespace))
        for settings in ([], EVERYTHING, BARE):
            self.install(*settings)
            for item in render(self, *settings).values():
                if item["kind"] == "Deployment":
                    pod = item["spec"]["template"]
                    pod["metadata"]["name"] = "trial"
                    path = "/api/v1/namespaces/models/pods?dryRun=All&fieldValidation=Strict"
                    self.api(path, json.dumps(pod))
        self.install("env[0].name=REPRISE_LOG_FORMAT,env[0].value=text")
        self.assertIn("limitz", self.install("resources.limitz.cpu=1", status=1).stderr)

        with self.subTest("the Prometheus Operator's objects"):
            if "REPRISE_TEST_CRDS" not in os.environ:
                self.skipTest(
                    "set REPRISE_TEST_CRDS to a folder with the operator's CRDs"
                )
            for file in Path(os.environ["REPRISE_TEST_CRDS"]).glob("*.yaml"):
                path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
                self.api(path, file.read_text())
            self.install(MONITORING)
            kept = self.api("/apis/monitoring.coreos.com/v1/servicemonitors")
            self.assertEqual(len(json.loads(kept)["items"]), 1)
