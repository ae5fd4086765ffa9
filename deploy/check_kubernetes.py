"""Sends the manifests to a real API server on loopback, as a dry run. It has no node: no pod ever starts."""

import copy
import json
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deploy.harness import ROOT, Bench, bench, expect, free_ports, wait_for

Object = dict[str, Any]
WORK_SECONDS = 30  # What the service allows accepted work, after the drain delay.
CONTAINER = ("spec", "template", "spec", "containers", 0)
JOB = ("spec", "jobTemplate")
# A kind, a place in it, a wrong value, and what the refusal must say.
PLANTED = [
    ("Deployment", (*CONTAINER, "readynessProbe"), {}, "readynessProbe"),
    ("Deployment", (*CONTAINER, "resources", "requests", "cpu"), "64", "less than or equal to cpu limit"),
    ("Deployment", (*CONTAINER, "securityContext", "capabilities"), {}, "is forbidden: violates PodSecurity"),
    ("CronJob", (*JOB, *CONTAINER, "securityContext", "runAsUser"), 0, "is forbidden: violates PodSecurity"),
    ("CronJob", ("spec", "schedule"), "0 25 * * *", "spec.schedule"),
]


class Cluster:
    def __init__(self, here: Bench) -> None:
        client, peer, port = free_ports(3)
        folder, token = here.folder, secrets.token_hex()
        etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
        here.start(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True, capture_output=True)
        (folder / "tokens.csv").write_text(f"{token},check,check,system:masters\n")
        here.start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={folder / 'accounts.key'}",
            f"--service-account-signing-key-file={folder / 'accounts.key'}",
        )
        # A file of its own, so that the user's clusters are never asked.
        (folder / "kubeconfig").touch()
        self.command = [
            "kubectl",
            f"--kubeconfig={folder / 'kubeconfig'}",
            f"--cache-dir={folder / 'cache'}",
            f"--server=https://127.0.0.1:{port}",
            f"--certificate-authority={folder / 'apiserver.crt'}",
            f"--token={token}",
        ]
        wait_for("the API server", lambda: self.kubectl("get", "--raw=/readyz").returncode == 0, 120)

    def kubectl(self, *arguments: str | Path, text: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run([*self.command, *arguments], input=text, capture_output=True, text=True, timeout=60)

    def must(self, *arguments: str | Path, text: str = "") -> str:
        done = self.kubectl(*arguments, text=text)
        if done.returncode:
            raise SystemExit(f"FAILED  kubectl {arguments[0]}: {done.stderr}")
        return done.stdout

    def render(self, folder: Path) -> list[Object]:
        text = self.must("kustomize", folder)
        return json.loads(self.must("apply", "--dry-run=client", "-o", "json", "-f", "-", text=text))["items"]

    def objections(self, objects: list[Object]) -> str:
        """Pod Security only warns about a template, so each is also sent as the pod that it would make."""
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": [*objects, *pods(objects)]})
        done = self.kubectl("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f-", text=text)
        return (done.stderr or "no reason given") if done.returncode else ""


def one(objects: list[Object], kind: str) -> Object:
    (found,) = (item for item in objects if item["kind"] == kind)
    return found


def pods(objects: list[Object]) -> Iterator[Object]:
    """The service's, then retraining's."""
    deployment, job = one(objects, "Deployment"), one(objects, "CronJob")
    for owner, spec in [(deployment, deployment["spec"]), (job, job["spec"]["jobTemplate"]["spec"])]:
        names = {field: owner["metadata"][field] for field in ("name", "namespace")}
        template = spec["template"]
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | names, "spec": template["spec"]}


def loose_ends(objects: list[Object]) -> list[str]:
    """References between objects, and our own rules, which the API server does not look at."""
    service, job = pods(objects)
    container = service["spec"]["containers"][0]
    settings = {variable["name"]: variable["value"] for variable in container["env"]}
    ports = {port["name"] for port in container["ports"]}
    front, budget = one(objects, "Service")["spec"], one(objects, "PodDisruptionBudget")["spec"]
    claims = {item["metadata"]["name"] for item in objects if item["kind"] == "PersistentVolumeClaim"}
    volumes = [volume for pod in (service, job) for volume in pod["spec"]["volumes"]]
    claimed = {volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume}
    named = {container[probe + "Probe"]["httpGet"]["port"] for probe in ("startup", "liveness", "readiness")}
    named |= {port["targetPort"] for port in front["ports"]}
    scaled = one(objects, "HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]["name"]
    writable = [mount["mountPath"] for mount in container["volumeMounts"] if not mount.get("readOnly")]
    stopping = int(settings["DENSERVE_DRAIN_SECONDS"]) + WORK_SECONDS
    rules = {
        "the Service and the budget select the serving pods, and not retraining's": all(
            service["metadata"]["labels"].items() >= labels.items()
            and not job["metadata"]["labels"].items() >= labels.items()
            for labels in (front["selector"], budget["selector"]["matchLabels"])
        ),
        "the Service and the probes name the container's port": named <= ports,
        "the autoscaler names the Deployment": scaled == service["metadata"]["name"],
        "every claim exists": claimed <= claims,
        "the service writes only to /tmp": writable == ["/tmp"],
        "the grace period outlasts the drain": service["spec"]["terminationGracePeriodSeconds"] > stopping,
        "service links are off": all(pod["spec"].get("enableServiceLinks") is False for pod in (service, job)),
    }
    return [rule for rule, holds in rules.items() if not holds]


def documented_overlay() -> str:
    return (ROOT / "docs/kubernetes.md").read_text().split("```yaml\n")[1].split("```")[0]


def main() -> None:
    with bench("etcd", "kube-apiserver", "kubectl", "openssl") as here:
        cluster = Cluster(here)
        print("== Kubernetes", json.loads(cluster.must("get", "--raw=/version"))["gitVersion"], flush=True)
        tree = shutil.copytree(ROOT / "deploy/kubernetes", here.folder / "kubernetes")
        (tree / "mine").mkdir()
        (tree / "mine/kustomization.yaml").write_text(documented_overlay())
        cluster.must("apply", "-f", tree / "base/namespace.yaml")
        cluster.must("create", "serviceaccount", "default", "--namespace=denserve")  # A controller's job.

        rendered = {name: cluster.render(tree / name) for name in ("base", "gpu", "mine")}
        for name, objects in rendered.items():
            found = cluster.objections(objects)
            expect(not found, f"{name}: {len(objects)} objects and their pods are accepted, with no warning", found)
            expect(not loose_ends(objects), f"{name}: selectors, ports, claims and delays agree", loose_ends(objects))
        container = next(pods(rendered["gpu"]))["spec"]["containers"][0]
        on_gpu = {"name": "DENSERVE_DEVICE", "value": "cuda"} in container["env"]
        expect(on_gpu and "nvidia.com/gpu" in container["resources"]["limits"], "gpu: demands a GPU", container)
        containers = [pod["spec"]["containers"][0] for pod in pods(rendered["mine"])]
        keyed = all("DENSERVE_API_KEYS_FILE" in json.dumps(item.get("env")) for item in containers)
        expect(keyed, "mine: the service and retraining both have the keys", containers)

        for kind, (*path, field), value, cause in PLANTED:
            objects = copy.deepcopy(rendered["base"])
            place = one(objects, kind)
            for step in path:
                place = place[step]
            place[field] = value
            found = cluster.objections(objects)
            expect(cause in found, f"planted in the {kind}, {field}: {json.dumps(value)} is refused", found)


if __name__ == "__main__":
    main()
