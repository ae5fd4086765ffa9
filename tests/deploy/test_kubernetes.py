"""Sends the manifests to a real API server on loopback, as a dry run. It has no node: no pod ever starts."""

import copy
import json
import secrets
import shutil
import subprocess
from typing import NamedTuple

import pytest
from support import ROOT, require_program, wait_for

from benchmarks.harness import free_ports, launch

pytestmark = pytest.mark.deploy

WORK_SECONDS = 30  # What the service allows accepted work, after the drain delay.
OVERLAYS = ["base", "gpu", "bucket", "mine", "mine-on-bucket"]
CONTAINER = ("spec", "template", "spec", "containers", 0)
JOB = ("spec", "jobTemplate")
# A kind, a path in it, a wrong value, and what the refusal must say.
PLANTED = [
    ("Deployment", (*CONTAINER, "readynessProbe"), {}, "readynessProbe"),
    ("Deployment", (*CONTAINER, "resources", "requests", "cpu"), "64", "less than or equal to cpu limit"),
    ("Deployment", (*CONTAINER, "securityContext", "capabilities"), {}, "is forbidden: violates PodSecurity"),
    ("CronJob", (*JOB, *CONTAINER, "securityContext", "runAsUser"), 0, "is forbidden: violates PodSecurity"),
    ("CronJob", ("spec", "schedule"), "0 25 * * *", "spec.schedule"),
]


class Cluster:
    def __init__(self, folder, port, token):
        # A file of its own, so that the user's clusters are never asked.
        (folder / "kubeconfig").touch()
        self.command = [
            require_program("kubectl"),
            f"--kubeconfig={folder / 'kubeconfig'}",
            f"--cache-dir={folder / 'cache'}",
            f"--server=https://127.0.0.1:{port}",
            f"--certificate-authority={folder / 'apiserver.crt'}",
            f"--token={token}",
        ]

    def kubectl(self, *arguments, text=""):
        return subprocess.run([*self.command, *arguments], input=text, capture_output=True, text=True, timeout=60)

    def must(self, *arguments, text=""):
        done = self.kubectl(*arguments, text=text)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def render(self, folder):
        text = self.must("kustomize", folder)
        return json.loads(self.must("apply", "--dry-run=client", "-o", "json", "-f", "-", text=text))["items"]

    def objections(self, objects):
        """Return why the server refuses the objects, or "" if it accepts them.

        Pod Security only warns about a template, so each is also sent as the pod that it would make.
        """
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": [*objects, *pods(objects)]})
        done = self.kubectl("apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f-", text=text)
        if done.returncode == 0:
            return ""
        return done.stderr or "no reason given"


class Pods(NamedTuple):
    service: dict
    retraining: dict


def one(objects, kind):
    (found,) = (item for item in objects if item["kind"] == kind)
    return found


def pods(objects):
    deployment = one(objects, "Deployment")
    job = one(objects, "CronJob")
    return Pods(
        pod_of(deployment, deployment["spec"]["template"]),
        pod_of(job, job["spec"]["jobTemplate"]["spec"]["template"]),
    )


def pod_of(owner, template):
    names = {field: owner["metadata"][field] for field in ("name", "namespace")}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | names, "spec": template["spec"]}


def container_of(pod):
    return pod["spec"]["containers"][0]


def selects(labels, pod):
    return pod["metadata"]["labels"].items() >= labels.items()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    client_port, peer_port, port = free_ports(3)
    token = secrets.token_hex()
    etcd = f"http://127.0.0.1:{client_port}"
    peers = f"http://127.0.0.1:{peer_port}"
    make_key = [require_program("openssl"), "genrsa", "-out", folder / "accounts.key", "2048"]
    subprocess.run(make_key, check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{token},check,check,system:masters\n")
    etcd_command = [
        require_program("etcd"),
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={etcd}",
        f"--advertise-client-urls={etcd}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    server_command = [
        require_program("kube-apiserver"),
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
    ]
    cluster = Cluster(folder, port, token)
    with launch(etcd_command, client_port, own_group=True), launch(server_command, port, own_group=True):
        wait_for(lambda: cluster.kubectl("get", "--raw=/readyz").returncode == 0, 120, "the API server", 0.1)
        cluster.must("apply", "-f", ROOT / "deploy/kubernetes/base/namespace.yaml")
        cluster.must("create", "serviceaccount", "default", "--namespace=denserve")  # A controller's job.
        yield cluster


@pytest.fixture(scope="module")
def rendered(cluster, tmp_path_factory):
    """The objects of the base, of our overlays, and of `mine`, the overlay that the docs show, on either store."""
    tree = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path_factory.mktemp("manifests") / "kubernetes")
    documented = (ROOT / "docs/kubernetes.md").read_text().split("```yaml\n")[1].split("```")[0]
    for name, text in {"mine": documented, "mine-on-bucket": documented.replace("[../base]", "[../bucket]")}.items():
        (tree / name).mkdir()
        (tree / name / "kustomization.yaml").write_text(text)
    return {name: cluster.render(tree / name) for name in OVERLAYS}


@pytest.fixture(params=OVERLAYS)
def objects(request, rendered):
    return rendered[request.param]


def test_the_objects_and_their_pods_are_accepted_with_no_warning(cluster, objects):
    assert cluster.objections(objects) == ""


@pytest.mark.parametrize(("kind", "path", "value", "cause"), PLANTED)
def test_a_planted_error_is_refused(cluster, rendered, kind, path, value, cause):
    objects = copy.deepcopy(rendered["base"])
    place = one(objects, kind)
    for step in path[:-1]:
        place = place[step]
    place[path[-1]] = value
    assert cause in cluster.objections(objects)


# The API server does not look at references between objects, nor at the rules that follow them here.


def test_the_service_and_the_budget_select_the_serving_pods_and_not_retrainings(objects):
    front = one(objects, "Service")["spec"]["selector"]
    budget = one(objects, "PodDisruptionBudget")["spec"]["selector"]["matchLabels"]
    for labels in (front, budget):
        assert selects(labels, pods(objects).service)
        assert not selects(labels, pods(objects).retraining)


def test_the_service_and_the_probes_name_the_containers_port(objects):
    container = container_of(pods(objects).service)
    named = {container[probe + "Probe"]["httpGet"]["port"] for probe in ("startup", "liveness", "readiness")}
    named |= {port["targetPort"] for port in one(objects, "Service")["spec"]["ports"]}
    assert named <= {port["name"] for port in container["ports"]}


def test_the_autoscaler_names_the_deployment(objects):
    scaled = one(objects, "HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]["name"]
    assert scaled == one(objects, "Deployment")["metadata"]["name"]


def test_every_claim_exists(objects):
    volumes = [volume for pod in pods(objects) for volume in pod["spec"]["volumes"]]
    claimed = {volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume}
    assert claimed <= {item["metadata"]["name"] for item in objects if item["kind"] == "PersistentVolumeClaim"}


def test_the_service_writes_only_to_tmp_and_its_log(objects):
    mounts = container_of(pods(objects).service)["volumeMounts"]
    assert {mount["mountPath"] for mount in mounts if not mount.get("readOnly")} - {"/logs"} == {"/tmp"}


def test_the_grace_period_outlasts_the_drain(objects):
    pod = pods(objects).service
    settings = {variable["name"]: variable["value"] for variable in container_of(pod)["env"]}
    assert pod["spec"]["terminationGracePeriodSeconds"] > int(settings["DENSERVE_DRAIN_SECONDS"]) + WORK_SECONDS


def test_service_links_are_off(objects):
    for pod in pods(objects):
        assert pod["spec"].get("enableServiceLinks") is False


def test_the_gpu_overlay_demands_a_gpu(rendered):
    container = container_of(pods(rendered["gpu"]).service)
    assert {"name": "DENSERVE_DEVICE", "value": "cuda"} in container["env"]
    assert "nvidia.com/gpu" in container["resources"]["limits"]


def test_the_bucket_overlay_shares_no_volume_and_gives_both_pods_the_bucket(rendered):
    assert "persistentvolumeclaim" not in json.dumps(rendered["bucket"]).lower()
    for pod in pods(rendered["bucket"]):
        assert container_of(pod)["envFrom"] == [{"secretRef": {"name": "denserve-bucket"}}]


def test_the_documented_overlay_gives_the_keys_to_the_service_and_to_retraining(rendered):
    for pod in pods(rendered["mine"]):
        assert "DENSERVE_API_KEYS_FILE" in [variable["name"] for variable in container_of(pod)["env"]]
