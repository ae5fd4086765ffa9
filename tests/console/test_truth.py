"""The console says what is so: as versions change, as the service comes and goes, and to any reader."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from support import DENSERVE, ROOT, free_port, run, serving, wait_for, write_bare, write_dense
from support.pages import KEY, accessibility_faults, enter, fits, run_copied

import denserve
from benchmarks.harness import launch


def flats(seed, towns):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"size": random.uniform(20, 120, 400).round(1), "town": random.choice(towns, 400)})
    frame["lift"] = random.random(400) < 0.5
    return frame.assign(rent=11.3 * frame["size"] + 300 * (frame.town == "Bodø") + random.normal(0, 40, 400))


@pytest.fixture(scope="module")
def trained(browser, tmp_path_factory):
    """The examples, and a regression whose second version, not yet in use, knows another town."""
    store = tmp_path_factory.mktemp("truth")
    for name in ("coffee", "digits"):
        shutil.copytree(ROOT / "models" / name / "1", store / name / "1")
        (store / name / "deployment.json").write_text('{"live": 1}')
    denserve.train(flats(0, ["Oslo", "Bergen"]), "rent", name="rent", models=store)
    denserve.retrain("rent", flats(1, ["Oslo", "Bergen", "Bodø"]), models=store, no_promote=True)
    return store


@pytest.fixture
def store(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "models")


@pytest.fixture(scope="module")
def steady(trained):
    with serving(trained) as server:
        yield server


def wait_for_answer(page, text):
    expect(page.locator("#decision")).to_have_text(text)
    expect(page.locator("#stale")).to_be_hidden()


def test_an_answer_is_named_and_rounded(visit, steady, server):
    page = enter(enter(visit(steady, "/#coffee"), "temperature", "200"), "duration", "13")
    wait_for_answer(page, "good = 1")
    expect(page.locator("#probabilities")).to_contain_text("P(good = 1)")

    page = enter(visit(steady, "/#rent"), "size", "100")
    reply = steady.predict(
        [[100, page.get_by_label("town").input_value(), page.get_by_label("lift").input_value()]],
        model="rent",
        interval=0.9,
    )
    wait_for_answer(page, f"rent = {reply['predictions'][0]:,.0f}")
    expect(page.locator("#probabilities")).to_have_text(
        "90% interval: {:,.0f} to {:,.0f}".format(*reply["intervals"][0])
    )
    expect(page.locator("#contributions td:last-child")).to_have_text([re.compile(r"^\+\d+$"), "0", "0"])

    page = enter(enter(visit(server, "/#three"), "x1", "0"), "x2", "3")
    expect(page.locator("#contributions")).to_contain_text("moves P(class 1)")


def test_a_canary_has_its_own_scores_and_categories_and_counts_only_real_rows(visit, store):
    run("promote", "rent", 2, "--canary", 10, "--models", store)
    run("threshold", "coffee", 0.4, "--canary", 1e-6, "--test", ROOT / "examples/coffee.csv", "--models", store)
    with serving(store) as server:
        page = visit(server, "/#coffee")
        expect(page.locator(".swatch")).to_have_count(2)
        page.reload()
        expect(page.locator("#versions")).to_contain_text("No rows compared yet")
        server.predict([[200, 13]] * 3, model="coffee", version=1)
        expect(page.locator("#versions")).to_contain_text("same decision as the live one on 100% of 3 rows")
        page.locator("#version").select_option("2")
        expect(page.locator("#threshold-value")).to_have_text("0.4")

        server.predict([[50, "Oslo", True]], model="rent", version=1)
        page = enter(visit(server, "/#rent"), "town", "Bodø")
        expect(page.locator("#warnings")).to_contain_text("training never saw")
        expect(page.locator("#versions")).to_contain_text("answers within 1% of the live one")
        page.locator("#version").select_option("2")
        rmse = denserve.load("rent", 2, models=store).scores["rmse"]
        expect(page.locator("#summary")).to_contain_text(f"version 2 (canary), on cpu · its held-out RMSE {rmse:.4g}")
        expect(page.locator("#warnings")).to_be_empty()
        expect(page.locator("#fields option[value='Bodø']")).to_have_count(1)


def test_an_old_answer_is_marked_and_copy_takes_the_row_as_it_is(visit, steady, tmp_path):
    page = enter(enter(visit(steady, "/#coffee"), "temperature", "200"), "duration", "13")
    wait_for_answer(page, "good = 1")
    slow = []
    page.route("**/predict", lambda route: slow.append(route))
    page.get_by_label("duration").fill("17")
    expect(page.locator("#stale")).to_contain_text("Out of date")
    assert run_copied(page, tmp_path)["predictions"] == [0]
    expect(page.locator("#stale")).to_contain_text("Out of date: asking")
    assert accessibility_faults(page) == []
    for route in slow:
        route.continue_()
    wait_for_answer(page, "good = 0")


def test_the_row_and_the_threshold_stay_through_a_canary_and_a_rollback(visit, store):
    with serving(store) as server:
        page = enter(visit(server, "/#coffee"), "temperature", "201.5")
        page.get_by_role("slider").fill("0.83")
        page.get_by_label("duration").fill("12.")
        run("threshold", "coffee", 0.4, "--canary", 10, "--test", ROOT / "examples/coffee.csv", "--models", store)
        expect(page.locator("#versions")).to_contain_text("canary, 10%")
        run("promote", "coffee", 2, "--models", store)
        run("rollback", "coffee", "--models", store)
        expect(page.locator("#notice")).to_have_text(re.compile("Version 2 was rolled back on .* Version 1 is live."))
        expect(page.locator("#versions tr").first).to_contain_text("rolled back")
        expect(page.locator("#history")).to_contain_text("became the canary: 10%: it is version 1's network")
        expect(page.get_by_label("temperature")).to_have_value("201.5")
        expect(page.get_by_label("duration")).to_have_value("12.")
        expect(page.get_by_label("duration")).to_be_focused()
        expect(page.locator("#threshold-value")).to_have_text("0.83")


def test_an_outage_shows_wherever_one_has_scrolled_and_all_of_the_page_recovers(visit, store):
    run("threshold", "coffee", 0.4, "--shadow", "--test", ROOT / "examples/coffee.csv", "--models", store)
    port = free_port()
    command = [DENSERVE, "serve", "--models", store, "--port", str(port), "--workers", "1"]
    with launch(command, port) as server:
        wait_for(server.is_up)
        page = visit(server, "/#coffee", width=400)
        expect(page.locator(".swatch")).to_have_count(2)
    enter(enter(page, "temperature", "200"), "duration", "13")
    page.locator("#version").select_option("2")
    expect(page.locator("#region")).to_contain_text("cannot be drawn")
    page.locator("#history").scroll_into_view_if_needed()
    expect(page.locator("#problem")).to_contain_text("The service does not answer")
    expect(page.locator("#problem")).to_be_in_viewport()
    with launch(command, port):
        wait_for_answer(page, "good = 1")
        expect(page.locator(".swatch")).to_have_count(2)
        expect(page.locator("#contributions")).to_contain_text("temperature")
        expect(page.locator("body")).not_to_contain_text("does not answer")


def test_no_other_model_takes_the_place_of_one_that_is_not_there(visit, store):
    with serving(store) as server:
        page = visit(server, "/#nosuch")
        expect(page.locator("#problem")).to_have_text('The store has no model named "nosuch".')
        expect(page.locator("#model")).to_be_hidden()
        page = visit(server)
        expect(page.locator("#name")).to_have_text("rent")
        shutil.rmtree(store / "rent")
        expect(page.locator("#problem")).to_have_text('The store has no model named "rent".')
        page.get_by_label("Model").select_option("digits")
        expect(page.locator("#name")).to_have_text("digits")
        expect(page.locator("#problem")).to_be_hidden()


@pytest.mark.parametrize("variables", [{}, {"DENSERVE_API_KEYS": KEY}], ids=["open", "with a key"])
def test_the_report_scrolls_by_keyboard_and_opens_as_a_page(visit, trained, variables):
    with serving(trained, env=variables) as server:
        page = visit(server, "/#rent")
        if variables:
            enter(page, "API key", KEY)
        button = page.get_by_role("button", name="Report of rent, version 1")
        button.press("Enter")
        report = page.frame_locator("iframe").locator("html")
        wait_for(lambda: report.evaluate("document.hasFocus()"))
        page.keyboard.press("PageDown")
        wait_for(lambda: report.evaluate("scrollY") > 100)
        page.keyboard.press("Escape")
        expect(button).to_be_focused()
        button.press("Enter")
        with page.context.expect_page() as opened:
            page.get_by_role("link", name="Open as a page").click()
        expect(opened.value.get_by_role("heading", level=1)).to_have_text("rent, version 1")


def test_docs_runs_its_example_once_it_is_given_a_key(visit, trained):
    with serving(trained, env={"DENSERVE_API_KEYS": KEY}) as server:
        page = visit(server, "/docs")
        page.locator(".opblock-summary-path[data-path='/predict']").click()
        page.locator(".auth-wrapper .authorize").click()
        page.locator(".auth-container input").fill(KEY)
        page.locator(".auth-container .authorize").click()
        page.locator(".auth-container .btn-done").click()
        expect(page.locator(".opblock.is-open")).to_contain_text('"rent"')
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"predictions"')


def test_a_whole_row_can_be_pasted(visit, steady):
    page = visit(steady, "/#rent")
    wanted = ["61.5", 'A "b", c', ""]
    for text in (
        json.dumps({"Town": wanted[1], "id": 7, "size": 61.5, "lift": None}, indent=1),
        json.dumps({"instances": [[61.5, wanted[1], None]]}),
        '61.5,"A ""b"", c",',
        'rent;lift;TOWN;size\r\n900;;"A ""b"", c";61.5\r\n',
        '61.5\tA "b", c\t\n',
    ):
        page.get_by_role("button", name="Typical values").click()
        page.get_by_label("paste a row").fill(text)
        assert [field.input_value() for field in page.locator("#fields input").all()] == wanted, text
    for text, cause in {
        "1,2": "2 values, and the model takes 3",
        '{"size": 1}': 'no "town"',
        "[1,": "not valid JSON",
    }.items():
        page.get_by_label("paste a row").fill(text)
        expect(page.locator("#paste-problem")).to_contain_text(cause)


def test_fifty_models_fit_a_phone(visit, tmp_path):
    for number in range(50):
        write_bare(tmp_path, f"a-model-with-quite-a-long-name-{number:02}", write_dense([([[1]], [number], None)]))
    with serving(tmp_path) as server:
        page = visit(server, width=320)
        page.get_by_label("Model").select_option(index=49)
        expect(page.locator("#name")).to_contain_text("name-49")
        assert page.locator("header").bounding_box()["height"] < 150
        assert fits(page)


@pytest.mark.parametrize("path", ["/#coffee", "/#digits", "/#rent", "/#nosuch"])
def test_the_console_is_accessible_in_both_themes(visit, steady, path):
    page = visit(steady, path)
    expect(page.locator("#activations .units, #problem:not(:empty)").first).to_be_visible()
    assert accessibility_faults(page) == []
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 29)"


@pytest.mark.parametrize("width", [360, 1280])
def test_a_report_is_accessible_in_both_themes(browser, trained, width):
    frame = flats(0, ["Oslo", "Bodø"])
    binary = denserve.train(frame.assign(rent=frame.rent > 900), "rent", layers=[])
    page = browser.new_page(viewport={"width": width, "height": 900})
    for text in ((trained / "rent/1/report.html").read_text(), binary.report):
        page.set_content(text)
        assert accessibility_faults(page) == []
        assert fits(page)
    page.close()
