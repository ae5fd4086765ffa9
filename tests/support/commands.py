"""Runs denserve's commands, in this process or in a new one."""

import contextlib
import io
import json
import os
import subprocess
from dataclasses import dataclass

from benchmarks.harness import DENSERVE
from denserve.cli.main import main


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(*arguments, status=0):
    """Run a command in this process, which imports TensorFlow only once."""
    out = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    err = io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
    ran = Ran(code, out.buffer.getvalue().decode(), err.getvalue())
    assert status is None or ran.status == status, ran
    return ran


def spawn(*arguments, status=0, **settings):
    """Run a command in a new process. `settings` go to `subprocess.run`."""
    done = subprocess.run([DENSERVE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **settings)
    assert status is None or done.returncode == status, done
    return Ran(done.returncode, done.stdout, done.stderr)


def without_tensorflow(folder):
    """Return an environment in which TensorFlow and Keras are as good as not installed."""
    (folder / "sitecustomize.py").write_text("import sys\nsys.modules.update(tensorflow=None, keras=None)\n")
    paths = [str(folder)]
    if inherited := os.environ.get("PYTHONPATH"):
        paths.append(inherited)
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
