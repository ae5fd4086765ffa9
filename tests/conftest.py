import os
import shutil

import pytest
from hypothesis import settings
from support import EXAMPLES, serving, write_bare, write_dense
from support.buckets import bucket, minio  # noqa: F401 (fixtures)
from support.skips import pytest_make_collect_report, pytest_runtest_makereport  # noqa: F401 (hooks)

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
for variable in [name for name in os.environ if name.startswith(("DENSERVE_", "AWS_", "OTEL_", "AIP_"))]:
    del os.environ[variable]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


def pytest_addoption(parser):
    add = parser.getgroup("denserve", "the deploy, stress and fuzz suites").addoption
    add("--image", action="append", choices=["cpu", "gpu", "train"], help="an image to check (default: cpu)")
    add("--builder", choices=["docker", "buildah"], help="default: docker if an engine answers")
    add("--base", help="the base image (default: the Dockerfile's with docker, one from mmdebstrap with buildah)")
    add("--python", action="append", help="a version of Python to install on (default: that of .python-version)")
    add("--requests", type=int, default=5_000_000, help="the length of the stress suite's soak")
    add("--no-fast-lane", action="store_true", help="stress the service with its fast path off")
    add("--fuzz-seconds", type=int, default=180, help="how long to fuzz the codecs")


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    """The examples, and bare files whose right answers are known."""
    store = tmp_path_factory.mktemp("store")
    for name in ("coffee", "digits"):
        shutil.copytree(EXAMPLES.parent / "models" / name / "1", store / name / "1")
        (store / name / "deployment.json").write_text('{"live": 1}')
    (store / "store.json").write_text('{"default": "coffee"}')
    write_bare(store, "unit", write_dense([([[1], [1]], [-5], "Sigmoid")]))
    write_bare(store, "sum", write_dense([([[1], [1]], [0], None)]), version=9)
    write_bare(store, "sum", write_dense([([[1], [1]], [100], None)]), version=10)
    write_bare(store, "three", write_dense([([[1, 0, 0], [0, 1, 0]], [0, 0, 0], "Softmax")]))
    write_bare(store, "broken", b"not a graph")
    return store


@pytest.fixture(scope="session")
def server(shared_store):
    with serving(shared_store) as running:
        yield running


@pytest.fixture
def store(request, tmp_path):
    """An empty folder; or, for a test marked `in_folder_and_bucket`, a bucket's URL too."""
    if getattr(request, "param", None) == "bucket":
        return request.getfixturevalue("bucket")
    (tmp_path / "models").mkdir()
    return tmp_path / "models"
