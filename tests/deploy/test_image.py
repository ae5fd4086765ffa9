"""Builds images from the Dockerfile, runs them, and checks what docs/docker.md promises. `--image` says which."""

import os
import random
import shutil
from contextlib import ExitStack, closing
from functools import cache

import pytest
from support import ROOT
from support.images import Builder, attempt, output

pytestmark = pytest.mark.deploy

PRIVATE_FILES = ["models/private/1/model.onnx", "models/coffee/2/model.onnx", "data/private.csv", ".env"]
PRIVATE_TEXT = "A user's own file, which no image may hold.\n" * 101
STRANGER = "54321:54321"  # A user that the image does not know.
ON_CPU = {"cpu": [], "gpu": ["--env", "DENSERVE_DEVICE=cpu"]}  # No container is given a GPU, on any machine.

every_image = pytest.mark.parametrize("target", ["cpu", "gpu", "train"])
serving_images = pytest.mark.parametrize("target", ["cpu", "gpu"])


def used_checkout(folder):
    """Copy this checkout, and plant a user's models and data in it."""
    for name in output("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    for name in PRIVATE_FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(PRIVATE_TEXT)
    return folder


@pytest.fixture(scope="module")
def builder(pytestconfig, tmp_path_factory):
    return Builder(
        tmp_path_factory.mktemp("builder"), pytestconfig.getoption("builder"), pytestconfig.getoption("base")
    )


@pytest.fixture(scope="module")
def build(builder, tmp_path_factory):
    """A function from a target to its image, which is built once."""
    context = used_checkout(tmp_path_factory.mktemp("checkout"))
    with ExitStack() as stack:
        yield cache(
            lambda target: stack.enter_context(closing(builder.build(context, target, f"denserve-check:{target}")))
        )


@pytest.fixture
def image(build, target):
    return build(target)


@every_image
def test_it_does_not_run_as_root(image):
    assert output(*image.command([], ["id", "-u"])) != "0"


@every_image
@pytest.mark.parametrize(
    ("pattern", "owner"),
    [
        ("libtensorflow*", "train"),
        ("keras-*.dist-info", "train"),
        ("libcublas*", "gpu"),
        ("libcudart*", "gpu"),
        ("libonnxruntime_providers_cuda*", "gpu"),
    ],
)
def test_large_libraries_are_only_in_the_image_that_needs_them(image, target, pattern, owner):
    found = image.find("-name", pattern, "-print", "-prune")
    assert bool(found) == (target == owner), found


@every_image
def test_it_holds_none_of_the_users_models_and_data(image):
    same_size = ["-type", "f", "-size", f"{len(PRIVATE_TEXT)}c"]
    assert image.find(*same_size, "-exec", "grep", "-qF", PRIVATE_TEXT.splitlines()[0], "{}", ";", "-print") == []
    print(output(*image.command(["--user", "0"], ["du", "-sx", "--block-size=MB", "/opt/venv"])))


@serving_images
def test_it_is_set_to_listen_beyond_its_container(image):
    assert "DENSERVE_HOST=0.0.0.0" in image.config["Env"]


@serving_images
@pytest.mark.parametrize("variable", ["DENSERVE_PORT", "AIP_HTTP_PORT"])
def test_it_answers_from_its_examples_and_is_healthy_on_another_port(image, target, variable):
    with image.serving(*ON_CPU[target], port_variable=variable) as server:
        assert server.predict([[200, 17], [200, 13]])["predictions"] == [0, 1]
        health = image.check_health(server.port, variable)
    assert health.returncode == 0, health.stdout


@every_image
def test_it_has_the_libraries_for_buckets_and_tracing(image):
    output(*image.command([], ["python3", "-c", "import obstore, denserve_serving.monitoring.spans"]))


@serving_images
@pytest.mark.parametrize("app", ["app.main:app", "denserve.asgi:app"])
def test_plain_uvicorn_serves(image, target, app):
    with image.serving(*ON_CPU[target], uvicorn_app=app) as server:
        assert server.predict([[200, 17], [200, 13]])["predictions"] == [0, 1]


@serving_images
def test_the_health_check_fails_while_the_service_is_not_ready(image, target):
    with image.serving(*ON_CPU[target], "--env", "DENSERVE_REQUIRE=absent") as server:
        health = image.check_health(server.port)
    assert health.returncode == 1
    assert "not_ready" in health.stdout


@serving_images
def test_it_serves_a_read_only_mount_by_service_name_and_refuses_a_foreign_host(image, target, tmp_path):
    store = tmp_path / "models"
    shutil.copytree(ROOT / "models/coffee", store / "mounted")
    output("chmod", "-R", "a+rX", store)
    as_compose = ["--volume", f"{store}:/models:ro", "--env", "DENSERVE_ALLOWED_HOSTS=localhost"]
    with image.serving(*ON_CPU[target], *as_compose) as server:
        by_name = server.post("/predict", json={"instances": [[200, 13]]}, headers={"Host": "denserve:8000"})
        foreign = server.get("/models", headers={"Host": "elsewhere.example"})
    assert by_name.status_code == 200
    assert by_name.json()["model"] == "mounted"
    assert foreign.status_code == 403


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [("cpu", ["--env", "DENSERVE_DEVICE=cuda"], "no CUDA provider"), ("gpu", [], "no NVIDIA driver was found")],
)
def test_it_refuses_cuda_and_names_the_cause(image, options, cause):
    done = attempt(image.denserve([*options, "--env", "DENSERVE_HOST=127.0.0.1", "--env", "DENSERVE_PORT=0"]))
    assert done.returncode == 1
    assert cause in done.stdout


@pytest.mark.parametrize("target", ["cpu"])
@pytest.mark.parametrize(("deleted", "left"), [(["coffee/1"], ["digits"]), (["coffee", "digits"], [])])
def test_it_builds_after_examples_are_deleted(builder, target, deleted, left, tmp_path):
    context = used_checkout(tmp_path)
    for folder in deleted:
        shutil.rmtree(context / "models" / folder)
    with closing(builder.build(context, target, "denserve-check:pruned")) as image:
        assert output(*image.command([], ["ls", "/models"])).split() == left


@pytest.fixture(scope="module")
def user():
    if os.getuid() == 0:
        return STRANGER
    return f"{os.getuid()}:{os.getgid()}"


@pytest.fixture(scope="module")
def trained(build, user, tmp_path_factory):
    """A store that the train image has written, as `user`."""
    data = tmp_path_factory.mktemp("data")
    store = tmp_path_factory.mktemp("trained")
    draw = random.Random(0).random
    rows = [(draw(), draw()) for _ in range(600)]
    (data / "table.csv").write_text("a,b,label\n" + "".join(f"{a},{b},{int(a > b)}\n" for a, b in rows))
    output("chmod", "-R", "a+rX", data, store)
    output("chown", user, store)
    options = ["--user", user, "--volume", f"{data}:/data:ro", "--volume", f"{store}:/models"]
    command = build("train").denserve(options, "train", "data/table.csv", "--target", "label", "--name", "mine")
    done = attempt(command, seconds=900)
    assert done.returncode == 0, done.stdout
    return store


@pytest.mark.parametrize("target", ["train"])
def test_it_trains_into_a_mounted_store_that_the_user_then_owns(target, trained, user):
    assert (trained / "mine/1/model.onnx").is_file()
    assert {f"{path.stat().st_uid}:{path.stat().st_gid}" for path in trained.rglob("*")} == {user}


@pytest.mark.parametrize(("target", "trainer"), [("cpu", "train")])
def test_it_serves_what_the_train_image_wrote(image, trainer, trained):
    with image.serving("--volume", f"{trained}:/models:ro") as server:
        assert server.predict([[0.1, 0.9], [0.9, 0.1]])["predictions"] == [0, 1]
