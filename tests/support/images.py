"""Builds images from the Dockerfile, and runs programs in them, with Docker or with buildah."""

import ast
import json
import os
import shutil
import ssl
import subprocess
import sys
from contextlib import contextmanager

from benchmarks.harness import free_port, launch, wait_for
from support.paths import PYTHON_VERSION
from support.programs import require_program

LOCAL_BASE = f"localhost/denserve-base:{PYTHON_VERSION}-bookworm"
START_SECONDS = 120


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def succeeds(*command):
    return shutil.which(command[0]) is not None and subprocess.run(command, capture_output=True).returncode == 0


def attempt(command, seconds=START_SECONDS):
    """Run a command that may fail, with its stderr in its stdout."""
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=seconds)


class Image:
    """A built image. A subclass says how its builder runs a program there."""

    def denserve(self, options, *arguments):
        """Return the command that runs the entry point, with the image's own arguments by default."""
        return self.command(options, [*self.config["Entrypoint"], *(arguments or self.config["Cmd"])])

    @contextmanager
    def serving(self, *options, uvicorn_app=None, port_variable="DENSERVE_PORT"):
        """Run the image's own command, or plain uvicorn, on a free port."""
        port = free_port()
        options = [*options, *self.listening(port), "--env", f"{port_variable}={port}"]
        if uvicorn_app is None:
            command = self.denserve(options)
        else:
            command = self.command(options, ["uvicorn", uvicorn_app, "--host", self.host, "--port", str(port)])
        with launch(command, port, own_group=True) as server:
            wait_for(lambda: server.answers("/health/live"), START_SECONDS, "the service")
            yield server

    def check_health(self, port, port_variable="DENSERVE_PORT"):
        return attempt(self.beside_service(f"{port_variable}={port}", self.config["Healthcheck"]["Test"][1:]))

    def find(self, *tests):
        """Return the paths in the image that pass these tests of `find`."""
        program = ["find", "/", "-xdev", "(", "-path", "/proc", "-o", "-path", "/sys", ")", "-prune", "-o", *tests]
        return output(*self.command(["--user", "0"], program)).splitlines()


class Docker(Image):
    build = ("docker", "build")
    host = "0.0.0.0"  # Inside the container. The port is published on loopback.

    def __init__(self, tag):
        self.tag = tag
        self.name = f"denserve-check-{os.getpid()}"
        self.config = json.loads(output("docker", "image", "inspect", tag))[0]["Config"]

    def command(self, options, program):
        return ["docker", "run", "--rm", *options, "--entrypoint", program[0], self.tag, *program[1:]]

    def listening(self, port):
        return ["--name", self.name, "--read-only", "--tmpfs", "/tmp", "--publish", f"127.0.0.1:{port}:{port}"]

    def beside_service(self, variable, program):
        return ["docker", "exec", self.name, *program]

    def close(self):
        succeeds("docker", "rm", "--force", self.name)


class Buildah(Image):
    """Runs in a chroot, which needs no engine and shares this machine's network."""

    build = ("buildah", "build", "--isolation", "chroot", "--format", "docker", "--layers", "--force-rm")
    host = "127.0.0.1"

    def __init__(self, tag):
        self.config = json.loads(output("buildah", "inspect", "--type", "image", tag))["Docker"]["config"]
        self.name = output("buildah", "from", "--pull-never", tag)

    def command(self, options, program):
        return ["buildah", "run", "--isolation", "chroot", *options, self.name, "--", *program]

    def listening(self, port):
        return ["--env", f"DENSERVE_HOST={self.host}"]

    def beside_service(self, variable, program):
        return self.command(["--env", variable], program)

    def close(self):
        output("buildah", "rm", self.name)


class Builder:
    """Builds with Docker if an engine answers, and otherwise with buildah, unless `name` says which."""

    def __init__(self, scratch, name=None, base=None):
        if name is None:
            name = "docker" if succeeds("docker", "info") else "buildah"
        require_program(name)
        self.kind = {"docker": Docker, "buildah": Buildah}[name]
        if base is None and self.kind is Buildah:
            base = _local_base(scratch)
        self.options = _pip_secrets(scratch)
        if base is not None:
            self.options += ["--build-arg", f"BASE={base}"]

    def build(self, context, target, tag):
        subprocess.run([*self.kind.build, "--target", target, "--tag", tag, *self.options, context], check=True)
        return self.kind(tag)


def _local_base(scratch):
    """Make Debian from this machine's mirror, with conda-forge's Python, and keep it. No image registry is needed."""
    if succeeds("buildah", "inspect", "--type", "image", LOCAL_BASE):
        return LOCAL_BASE
    mmdebstrap = require_program("mmdebstrap")
    mirror = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()[:1]
    tree = scratch / "base.tar"
    output(mmdebstrap, "--variant=minbase", "--include=ca-certificates", "bookworm", tree, *mirror)
    conda = [require_program("micromamba"), "create", "--quiet", "--yes", "--channel", "conda-forge"]
    output(*conda, "--prefix", scratch / "python", "--relocate-prefix", "/opt/python", f"python={PYTHON_VERSION}")
    container = output("buildah", "from", "scratch")
    output("buildah", "add", container, tree, "/")
    output("buildah", "add", container, scratch / "python", "/opt/python")
    output("buildah", "config", "--env", "PATH=/usr/sbin:/usr/bin:/opt/python/bin", container)
    output("buildah", "commit", "--rm", "--format", "docker", container, LOCAL_BASE)
    return LOCAL_BASE


def _pip_secrets(scratch):
    """Return the build options that lend this machine's package index and CA bundle to pip."""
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
