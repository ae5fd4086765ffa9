"""The console and /docs, in Chromium."""

import json
import re
import shutil
import time

import numpy as np
import pytest
from playwright.sync_api import expect
from support import ROOT, run, serving, write_bare, write_csv, write_dense
from support.churn import DAY, append_log, customers, lines_for
from support.pages import KEY, accessibility_faults, enter, fits, run_copied

import denserve

FEATURE = "<img src=x onerror=alert(1)>'$(touch ran)`touch ran`\\é!"
CATEGORY = "</option><script>alert(2)</script>';touch ran;'"
CLASS = "<b onclick=alert(3)>" + "long" * 20


@pytest.fixture(scope="module")
def keyed(browser, tmp_path_factory):
    """Behind a key: a model whose names are markup and shell, and coffee with a canary."""
    store, random = tmp_path_factory.mktemp("console"), np.random.default_rng(0)
    size = random.normal(size=400)
    columns = {FEATURE: size, "__proto__": random.choice([CATEGORY, "plain"], 400)}
    data = write_csv(store / "t.csv", columns | {"y": np.where(size > 0.3, CLASS, "other")})
    run("train", data, "--target", "y", "--name", "odd", "--models", store)
    for version in ("1", "2"):
        shutil.copytree(ROOT / "models/coffee/1", store / "coffee" / version)
    (store / "coffee/deployment.json").write_text('{"live": 1}')
    run("promote", "coffee", 2, "--canary", 10, "--models", store)
    with serving(store, env={"DENSERVE_API_KEYS": KEY}) as server:
        server.headers["Authorization"] = f"Bearer {KEY}"
        yield server


def test_the_form_and_the_slider_give_what_the_copied_command_gives(visit, server, tmp_path):
    page = visit(server, "/#unit")
    enter(enter(page, "x1", "2"), "x2", "4")
    expect(page.locator("#probabilities")).to_contain_text("0.7311")
    expect(page.locator("#decision")).to_have_text("1")
    expect(page.locator("#contributions")).to_contain_text("0.006693 to this row's 0.7311")
    expect(page.locator("#activations")).to_contain_text("0.731")
    page.get_by_role("slider").fill("0.74")
    expect(page.locator("#decision")).to_have_text("0")
    reply = run_copied(page, tmp_path)
    assert reply["predictions"] == [0]
    assert reply["threshold"] == 0.74
    assert reply["probabilities"] == [pytest.approx(0.7311, abs=1e-4)]
    page.get_by_role("slider").fill("0.5")
    enter(page, "x2", "2.9999")
    expect(page.locator("#probabilities")).to_contain_text("0.4999")
    enter(page, "x2", "long")
    expect(page.locator("#refusal")).to_contain_text('"x2" must be a number')
    expect(page.locator("#decision")).to_be_empty()


def test_the_region_shows_the_decision_that_a_click_gets(visit, server):
    def blue_at(x, y):
        read = "(c, [x, y]) => [...c.getContext('2d').getImageData(x * c.width, y * c.height, 1, 1).data]"
        red, _, blue, _ = canvas.evaluate(read, [x, y])
        return blue > red

    page = visit(server)
    expect(page.locator(".swatch")).to_have_count(2)
    canvas = page.locator("canvas")
    box = canvas.bounding_box()
    for x, y, good in [(0.3, 0.65, True), (0.7, 0.3, False), (0.05, 0.65, False), (0.25, 0.4, True)]:
        canvas.click(position={"x": x * box["width"], "y": y * box["height"]})
        expect(page.locator("#decision")).to_have_text(f"good = {good:d}")
        assert float(page.get_by_label("temperature").input_value()) == pytest.approx(150 + 135 * x, abs=1.5)
        assert float(page.get_by_label("duration").input_value()) == pytest.approx(15.5 - 4 * y, abs=0.05)
        assert blue_at(x, y) == good
    page.get_by_role("slider").fill("0")
    assert blue_at(0.05, 0.65)


def test_the_keyboard_alone_works_it(visit, server):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(20):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {target}")

    page = visit(server)
    tab_to(page.get_by_label("Model"))
    page.keyboard.type("u")
    tab_to(page.get_by_label("x1"))
    page.keyboard.type("4\n")
    expect(page.locator("#decision")).to_have_text("1")
    tab_to(page.get_by_role("slider"))
    page.keyboard.press("ArrowRight")
    expect(page.locator("#decision")).to_have_text("0")
    tab_to(page.get_by_role("application"))
    page.keyboard.press("ArrowUp")
    expect(page.get_by_label("x2")).to_have_value("1.4")
    expect(page.locator("#decision")).to_have_text("1")


@pytest.mark.parametrize(
    ("name", "part", "text"),
    [
        ("coffee", "#activations", "Layer 1: 3 units"),
        ("digits", "#contributions", "pixel_7_7"),
        ("three", "#activations", "Output: 3 units"),
        ("sum", "#decision", "102"),
        ("broken", "#versions", "failed to load"),
    ],
)
def test_each_kind_of_model_fits_a_phone(visit, server, name, part, text):
    page = visit(server, f"/#{name}", width=320)
    expect(page.locator(part)).to_contain_text(text)
    assert fits(page)


def test_it_follows_the_store_and_says_what_cannot_be_explained(visit, store):
    write_bare(store, "several", write_dense([([[1, 2]], [0, 0], None)]))
    with serving(store) as server:
        page = visit(server)
        expect(page.locator("#decision")).to_have_text("1, 2")
        expect(page.locator("#contributions")).to_contain_text("cannot be explained")
        write_bare(store, "several", write_dense([([[3, 4]], [0, 0], None)]), version=2)
        expect(page.locator("#decision")).to_have_text("3, 4")


def test_a_key_opens_versions_and_reports_and_is_kept_for_the_tab_only(visit, keyed):
    page = enter(visit(keyed, "/#coffee"), "API key", "wrong")
    expect(page.locator("#problem")).to_have_text("That key was not accepted.")
    enter(page, "API key", KEY).reload()
    expect(page.locator("#versions tr")).to_have_text([re.compile("2canary, 10%"), re.compile("1live")])
    page.locator("#version").select_option("2")
    expect(page.locator("#curl")).to_contain_text('"version":2')
    page.get_by_role("button", name="Report of coffee, version 1").click()
    report = page.frame_locator("iframe[sandbox='allow-same-origin']")
    expect(report.get_by_role("heading", level=1)).to_have_text("coffee, version 1")
    page.keyboard.press("Escape")
    assert KEY not in page.content() + page.url + str(page.context.storage_state())
    page.get_by_role("button", name="Forget key").click()
    expect(page.get_by_label("API key")).to_be_visible()


def test_drift_and_traffic_show_and_the_consoles_own_rows_are_no_drift(visit, keyed):
    page = enter(visit(keyed, "/#coffee"), "API key", KEY)
    expect(page.locator(".swatch")).to_have_count(2)
    rows = [[280, minutes] for minutes in np.linspace(11.5, 15.5, 1500)]
    keyed.predict(rows, model="coffee", version=1)
    expect(page.locator("#drift")).to_contain_text("last 1,500 rows")
    expect(page.locator("#drift tr", has_text="temperature")).to_contain_text("drifted")
    expect(page.locator("#drift tr", has_text="duration")).not_to_contain_text("drifted")
    expect(page.locator("#traffic")).to_contain_text(f"Rows{keyed.get('/models/coffee').json()['traffic']['rows']:,}")


def test_hostile_names_stay_text_on_the_page_and_in_the_command(visit, keyed, tmp_path):
    page = enter(visit(keyed, "/#odd", width=320), "API key", KEY)
    expect(page.locator("#fields option").first).to_have_attribute("value", CATEGORY)
    page.get_by_label("__proto__").fill(CATEGORY)
    enter(page, FEATURE, "2")
    expect(page.locator("#decision")).to_have_text(f"y = {CLASS}")
    expect(page.locator("#contributions th")).to_have_text([FEATURE, "__proto__"])
    assert page.locator("main :is(img, script, b)").count() == 0
    assert fits(page)
    assert run_copied(page, tmp_path) == keyed.predict([[2, CATEGORY]], model="odd")
    assert not list(tmp_path.iterdir())


def test_docs_runs_an_example(visit, server):
    page = visit(server, "/docs")
    page.locator(".opblock-summary-path[data-path='/predict']").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"predictions"')


def test_pages_carry_a_policy_and_only_assets_are_served(server):
    for path in ("/", "/docs"):
        assert "default-src 'none'; script-src 'self';" in server.get(path).headers["content-security-policy"]
    for path in ("/console/routes.py", "/console/..%2Froutes.py", "/console/index.html"):
        assert server.get(path).json()["code"] == "no_such_route"


def test_the_graphs_own_label_is_shown_until_a_threshold_is_chosen(visit, store):
    cases = ROOT / "tests/cases/models"
    known = json.loads((cases / "svc.onnx.json").read_text())
    row = next(x for x, y, p in zip(known["x"], known["y"], known["p"], strict=True) if y == 1 and p < 0.45)
    write_bare(store, "svc", (cases / "svc.onnx").read_bytes())
    with serving(store) as server:
        page = visit(server)
        for index, cell in enumerate(row):
            page.locator("#fields input").nth(index).fill(str(cell))
        page.keyboard.press("Enter")
        expect(page.locator("#curl")).to_contain_text(str(row[-1]))
        expect(page.locator("#decision")).to_have_text("1")
        expect(page.locator("#threshold-value")).to_have_text("none")
        page.locator("#threshold").fill("0.49")
        expect(page.locator("#decision")).to_have_text("0")


def test_accuracy_is_drawn_by_week_with_each_change_of_version(visit, tmp_path):
    store, log = tmp_path / "models", tmp_path / "logs"
    customers(600, 1).to_csv(tmp_path / "t.csv", index=False)
    model = denserve.train(tmp_path / "t.csv", "churn", id="customer", name="churn", models=store, layers=[])
    denserve.threshold("churn", "f1", models=store)
    with serving(store, "--prediction-log", log) as server:
        page = visit(server)
        expect(page.locator("#accuracy")).to_contain_text("No outcomes yet")
        for week in range(3):
            frame = customers(300, 10_000 * (week + 1), changed=week == 2)
            append_log(log, lines_for(frame, model, time.time() - (3 - week) * 7 * DAY, seconds=1))
            denserve.outcomes("churn", frame, models=store, prediction_log=log)
        expect(page.locator("#accuracy .problem")).to_contain_text("Degraded")
        chart = page.get_by_role("img", name="AUC by week")
        boxes = [point.bounding_box() for point in chart.locator("circle").all()]
        assert boxes[0]["x"] < boxes[1]["x"] < boxes[2]["x"]
        assert boxes[2]["y"] > max(boxes[0]["y"], boxes[1]["y"]) + 50
        expect(chart.locator(".change")).to_have_count(2)
        assert accessibility_faults(page) == []
