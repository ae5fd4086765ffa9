"""Builds images from the Dockerfile, runs them, and checks what docs/docker.md promises. Needs only Python."""

import argparse
import ast
import http.client
import json
import os
import random
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
LOCAL_BASE = "localhost/denserve-base:bookworm"
PRIVATE_FILES = ["models/private/1/model.onnx", "models/coffee/2/model.onnx", "data/private.csv", ".env"]
PRIVATE_TEXT = "A user's own file, which no image may hold.\n" * 101
STRANGER = "54321:54321"  # A user that the image does not know.
START_SECONDS = 120


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def succeeds(*command: str) -> bool:
    return shutil.which(command[0]) is not None and subprocess.run(command, capture_output=True).returncode == 0


def expect(holds: object, claim: str, found: object) -> None:
    if not holds:
        sys.exit(f"FAILED  {claim}; found: {found}")
    print(f"ok      {claim}", flush=True)


class Docker:
    build = ("docker", "build")

    def __init__(self, image: str) -> None:
        self.image, self.name = image, f"denserve-check-{os.getpid()}"
        self.config = json.loads(output("docker", "image", "inspect", image))[0]["Config"]

    def command(self, options: Sequence[str], program: Sequence[str]) -> list[str]:
        return ["docker", "run", "--rm", *options, "--entrypoint", program[0], self.image, *program[1:]]

    def listening(self, port: int) -> list[str]:
        return ["--name", self.name, "--read-only", "--tmpfs", "/tmp", "--publish", f"127.0.0.1:{port}:{port}"]

    def beside_service(self, port: int, program: Sequence[str]) -> list[str]:
        return ["docker", "exec", self.name, *program]

    def close(self) -> None:
        succeeds("docker", "rm", "--force", self.name)


class Buildah:
    """Runs in a chroot, which needs no engine and shares this machine's network."""

    build = ("buildah", "build", "--isolation", "chroot", "--format", "docker", "--layers", "--force-rm")

    def __init__(self, image: str) -> None:
        self.config = json.loads(output("buildah", "inspect", "--type", "image", image))["Docker"]["config"]
        self.name = output("buildah", "from", "--pull-never", image)

    def command(self, options: Sequence[str], program: Sequence[str]) -> list[str]:
        return ["buildah", "run", "--isolation", "chroot", *options, self.name, "--", *program]

    def listening(self, port: int) -> list[str]:
        return ["--env", "DENSERVE_HOST=127.0.0.1"]

    def beside_service(self, port: int, program: Sequence[str]) -> list[str]:
        return self.command(["--env", f"DENSERVE_PORT={port}"], program)

    def close(self) -> None:
        output("buildah", "rm", self.name)


Image = Docker | Buildah


def local_base(scratch: Path) -> str:
    """Debian with Python, from this machine's own mirror, so that no image registry is needed. Kept for next time."""
    if not succeeds("buildah", "inspect", "--type", "image", LOCAL_BASE):
        if shutil.which("mmdebstrap") is None:
            sys.exit("a base image is needed: install mmdebstrap, or name one with --base")
        mirror = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()[:1]
        tree = scratch / "base.tar"
        output("mmdebstrap", "--variant=minbase", "--include=python3-venv,ca-certificates", "bookworm", tree, *mirror)
        container = output("buildah", "from", "scratch")
        output("buildah", "add", container, tree, "/")
        output("buildah", "config", "--env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", container)
        output("buildah", "commit", "--rm", "--format", "docker", container, LOCAL_BASE)
    return LOCAL_BASE


def pip_secrets(scratch: Path) -> list[str]:
    """Build options that lend this machine's package index and CA bundle to pip."""
    listing = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True).stdout
    pairs = [line.split("=", 1) for line in listing.splitlines()]
    pairs.sort(key=lambda pair: pair[0].startswith(":env:"))  # Variables win over files.
    settings = {key.rpartition(".")[2]: ast.literal_eval(value) for key, value in pairs}
    lines = [f"{key} = {settings[key]}" for key in ("index-url", "proxy", "trusted-host") if key in settings]
    options = ["--secret", f"id=pip.conf,src={scratch / 'pip.conf'}"]
    if bundle := settings.get("cert") or ssl.get_default_verify_paths().cafile:
        lines.append("cert = /run/secrets/ca.pem")
        options += ["--secret", f"id=ca.pem,src={bundle}"]
    (scratch / "pip.conf").write_text("\n".join(["[global]", *lines, ""]))
    return options


def used_checkout(scratch: Path) -> Path:
    """A copy of this checkout, with a user's models and data planted in it."""
    context = scratch / "checkout"
    for name in output("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (context / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, context / name)
    for name in PRIVATE_FILES:
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        (context / name).write_text(PRIVATE_TEXT)
    return context


def denserve(image: Image, options: Sequence[str], *arguments: str) -> list[str]:
    return image.command(options, [*image.config["Entrypoint"], *(arguments or image.config["Cmd"])])


def attempt(command: Sequence[str], seconds: int = START_SECONDS) -> tuple[int, str]:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=seconds)
    return done.returncode, done.stdout.strip()


def call(port: int, path: str, body: object = None, host: str = "localhost") -> tuple[int, Any]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, {"Host": host})
        reply = connection.getresponse()
        return reply.status, json.load(reply)
    finally:
        connection.close()


def answers(port: int) -> bool:
    try:
        return call(port, "/health/live")[0] == 200
    except OSError:
        return False


@contextmanager
def serving(image: Image, *options: str) -> Iterator[int]:
    """The image's own command, on a free port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = denserve(image, [*options, *image.listening(port), "--env", f"DENSERVE_PORT={port}"])
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not answers(port):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit("FAILED  the service did not start")
            time.sleep(0.2)
        yield port
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
        process.wait(30)


def health(image: Image, port: int) -> tuple[int, str]:
    return attempt(image.beside_service(port, image.config["Healthcheck"]["Test"][1:]))


def find(image: Image, *tests: str) -> list[str]:
    program = ["find", "/", "-xdev", "(", "-path", "/proc", "-o", "-path", "/sys", ")", "-prune", "-o", *tests]
    return output(*image.command(["--user", "0"], program)).splitlines()


def check_contents(image: Image, target: str) -> None:
    user = output(*image.command([], ["id", "-u"]))
    expect(user != "0", "runs as a user other than root", user)
    for what, patterns, owner in [
        ("TensorFlow", ["libtensorflow*", "keras-*.dist-info"], "train"),
        ("NVIDIA's libraries", ["libcublas*", "libcudart*", "libonnxruntime_providers_cuda*"], "gpu"),
    ]:
        found = [find(image, "-name", pattern, "-print", "-prune") for pattern in patterns]
        if target == owner:
            expect(all(found), f"holds {what}", found)
        else:
            expect(not any(found), f"is free of {what}", found)
    same_size = ["-type", "f", "-size", f"{len(PRIVATE_TEXT)}c"]
    leaked = find(image, *same_size, "-exec", "grep", "-qF", PRIVATE_TEXT.splitlines()[0], "{}", ";", "-print")
    expect(not leaked, "holds none of the planted models and data", leaked)
    size = output(*image.command(["--user", "0"], ["du", "-sx", "--block-size=MB", "/opt/venv"])).split()[0]
    print(f"        /opt/venv takes {size}", flush=True)


def check_service(image: Image, scratch: Path, *options: str) -> None:
    expect("DENSERVE_HOST=0.0.0.0" in image.config["Env"], "is set to listen beyond its container", image.config["Env"])
    with serving(image, *options) as port:
        status, reply = call(port, "/predict", {"instances": [[200, 17], [200, 13]]})
        expect(status == 200 and reply["predictions"] == [0, 1], "answers from its own examples", reply)
        status, text = health(image, port)
        expect(status == 0, "the health check passes, on another DENSERVE_PORT", text)
    with serving(image, *options, "--env", "DENSERVE_REQUIRE=absent") as port:
        status, text = health(image, port)
        expect(status == 1 and "not_ready" in text, "the health check fails while the service is not ready", text)

    store = Path(tempfile.mkdtemp(dir=scratch)) / "models"
    shutil.copytree(ROOT / "models/coffee", store / "mounted")
    output("chmod", "-R", "a+rX", store)
    as_compose = ["--volume", f"{store}:/models:ro", "--env", "DENSERVE_ALLOWED_HOSTS=localhost"]
    with serving(image, *options, *as_compose) as port:
        status, reply = call(port, "/predict", {"instances": [[200, 13]]}, host="denserve:8000")
        expect(status == 200 and reply["model"] == "mounted", "serves a read-only mount, by service name", reply)
        status, reply = call(port, "/models", host="elsewhere.example")
        expect(status == 403, "refuses a foreign Host", reply)


def check_refusal(image: Image, options: Sequence[str], cause: str) -> None:
    status, text = attempt(denserve(image, [*options, "--env", "DENSERVE_HOST=127.0.0.1", "--env", "DENSERVE_PORT=0"]))
    expect(status == 1 and cause in text, f"refuses CUDA: {cause}", text)


def check_training(image: Image, scratch: Path) -> Path:
    """Returns the store that it trained into."""
    data, store = scratch / "data", scratch / "trained"
    data.mkdir()
    store.mkdir()
    draw = random.Random(0).random
    rows = [(draw(), draw()) for _ in range(600)]
    (data / "table.csv").write_text("a,b,label\n" + "".join(f"{a},{b},{int(a > b)}\n" for a, b in rows))
    output("chmod", "-R", "a+rX", data)
    user = f"{os.getuid()}:{os.getgid()}"
    if os.getuid() == 0:
        user = STRANGER
        output("chown", user, store)
    options = ["--user", user, "--volume", f"{data}:/data:ro", "--volume", f"{store}:/models"]
    command = denserve(image, options, "train", "data/table.csv", "--target", "label", "--name", "mine")
    status, text = attempt(command, seconds=900)
    expect(status == 0 and (store / "mine/1/model.onnx").is_file(), f"trains into a mounted store as {user}", text)
    owners = {f"{path.stat().st_uid}:{path.stat().st_gid}" for path in store.rglob("*")}
    expect(owners == {user}, "what it wrote belongs to that user", owners)
    store.chmod(0o755)
    return store


def check_trained(image: Image, store: Path) -> None:
    with serving(image, "--volume", f"{store}:/models:ro") as port:
        status, reply = call(port, "/predict", {"instances": [[0.1, 0.9], [0.9, 0.1]]})
        expect(status == 200 and reply["predictions"] == [0, 1], "serves what the train image wrote", reply)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["cpu"], metavar="cpu|gpu|train", help="default: cpu")
    parser.add_argument("--builder", choices=["docker", "buildah"], help="default: docker if an engine answers")
    parser.add_argument("--base", help="default: the Dockerfile's with docker, one made by mmdebstrap with buildah")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - {"cpu", "gpu", "train"}:
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    builder = arguments.builder or ("docker" if succeeds("docker", "info") else "buildah")
    if shutil.which(builder) is None:
        sys.exit(f"{builder} is not installed: this needs a Docker engine, or buildah and mmdebstrap")
    kind = Docker if builder == "docker" else Buildah

    with tempfile.TemporaryDirectory(prefix="denserve-check-") as folder:
        scratch, trained = Path(folder), None
        base = arguments.base or (local_base(scratch) if kind is Buildah else None)
        options = [*pip_secrets(scratch), *(["--build-arg", f"BASE={base}"] if base else []), used_checkout(scratch)]
        for target in sorted(set(arguments.targets), reverse=True):  # train first, so that cpu can serve its model
            tag = f"denserve-check:{target}"
            print(f"== {tag}, with {builder}", flush=True)
            subprocess.run([*kind.build, "--target", target, "--tag", tag, *options], check=True, stdout=sys.stderr)
            image = kind(tag)
            try:
                check_contents(image, target)
                if target == "train":
                    trained = check_training(image, scratch)
                elif target == "gpu":  # The container is given no GPU, even on a machine that has one.
                    check_refusal(image, [], "no NVIDIA driver was found")
                    check_service(image, scratch, "--env", "DENSERVE_DEVICE=cpu")
                else:
                    check_refusal(image, ["--env", "DENSERVE_DEVICE=cuda"], "no CUDA provider")
                    check_service(image, scratch)
                    if trained:
                        check_trained(image, trained)
            finally:
                image.close()


if __name__ == "__main__":
    try:
        main()
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        sys.exit(f"FAILED  {error}")
