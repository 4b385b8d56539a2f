"""Each page's main task in Chromium. Every test also fails on a console error or a request to another server."""

import os
import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from app.intake.synthetic import hospital
from app.settings import Settings
from app.site import Site
from app.timeline import clock
from tests.helpers import ADMIN_KEY, START, configure, interval, lab, obx, oru, send, write
from tests.processes import serving

pytestmark = pytest.mark.xdist_group("browser")
MARKUP = "<img src=x onerror=alert(1)></script>"
NOW = (clock.now() - START) // clock.HOUR
KEPT = ("auto-ade-risk", "auto-priority", "fcpm")
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def ward(trained_home, tmp_path_factory):
    home = tmp_path_factory.mktemp("ward")
    shutil.copytree(trained_home, home, dirs_exist_ok=True)
    for model in (home / "models").iterdir():
        if model.is_dir() and model.name not in KEPT:
            shutil.rmtree(model)
    with Site(Settings(home=home)) as site:
        site.registry.set_watch("auto-priority", "on")
        for records in hospital([f"ward-{number}" for number in range(100)], clock.now(), seed=1):
            site.store.records.write(records)
        yield site


@pytest.fixture(scope="module")
def url(ward):
    with serving(ward.settings, TIMEZONE="Europe/London") as client:
        yield str(client.base_url)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def faults():
    found = []
    yield found
    assert found == []


@pytest.fixture
def page(browser, url, faults):
    def keep_here(route):
        faults.append(route.request.url)
        route.abort()

    # The browser's zone is not the site's, which is the one to show.
    with browser.new_context(base_url=url, timezone_id="Asia/Tokyo") as context:
        context.route(lambda address: not address.startswith("http://127.0.0.1:"), keep_here)
        page = context.new_page()
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda box: box.accept() if box.type == "confirm" else faults.append(box.dismiss()))
        sign_in(page, url)
        yield page


def sign_in(page, url):
    page.goto(url)
    page.get_by_label("Key").fill(ADMIN_KEY)
    press(page, "Sign in")
    page.wait_for_url("**/worklist")


def press(page, name):
    page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).first.click()


def shows(page, text):
    """And is accessible, and fits a tablet."""
    expect(page.get_by_text(text).locator("visible=true").first).to_be_visible()
    found = Axe().run(page, options={"resultTypes": ["violations"]}).response["violations"]
    assert [(one["id"], one["nodes"][0]["html"]) for one in found if one["impact"] in ("serious", "critical")] == []
    page.set_viewport_size({"width": 768, "height": 1024})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 768")
    page.set_viewport_size({"width": 1280, "height": 720})


def report(ward, patient, value, status="F", reported=NOW - 1):
    assert send(ward, oru(obx(value, status), patient=patient, taken=NOW - 2, reported=reported, sent=NOW)) == "AA"


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def test_the_worklist_updates_by_itself_and_is_worked_from_the_keyboard(page, ward):
    report(ward, "keyboard", 7.2)
    expect(row(page, "keyboard")).to_contain_text("Critical")
    shows(page, "potassium 7.2 mmol/L")
    page.wait_for_timeout(800)  # a row that has only just come takes no press
    for _ in range(page.locator("[data-row]").count()):
        if not row(page, "keyboard").evaluate("row => row === document.activeElement"):
            page.keyboard.press("j")
    page.keyboard.press("r")
    expect(row(page, "keyboard")).to_have_count(0)
    page.get_by_label("Show").select_option("reviewed")
    expect(page.locator("[data-row]")).to_have_count(1)
    expect(row(page, "keyboard")).to_contain_text("admin")
    page.goto("/worklist")
    with page.expect_navigation():
        page.get_by_label("Ward").select_option("Renal")
    assert all("Renal" in text for text in page.locator("[data-row]").all_inner_texts())


def test_a_second_press_never_reviews_another_patient(page, ward):
    for patient in ("first", "second", "third"):
        report(ward, f"twice-{patient}", 7)
    expect(row(page, "twice-")).to_have_count(3)
    page.wait_for_timeout(800)
    row(page, "twice-first").get_by_role("button").dblclick(delay=150)
    expect(row(page, "twice-first")).to_have_count(0)
    page.reload()
    expect(row(page, "twice-")).to_have_count(2)


def test_alerts_are_acknowledged_or_withdrawn(page, ward):
    report(ward, "stands", 7)
    report(ward, "corrected", 7)
    press(page, "Alerts")
    expect(row(page, "corrected")).to_be_visible()
    shows(page, "stands")
    page.wait_for_timeout(800)
    row(page, "stands").get_by_role("button").click()
    report(ward, "corrected", 4, "C", NOW)
    expect(row(page, "corrected").or_(row(page, "stands"))).to_have_count(0)
    for state, patient in (("Acknowledged", "stands"), ("Withdrawn", "corrected")):
        press(page, state)
        expect(row(page, patient)).to_be_visible()


def traces(page):
    return page.wait_for_function("() => document.getElementById('plot')?.data").json_value()


def test_a_reason_marks_its_records_and_the_moment_moves(page, ward):
    vitals = [
        lab(hour, value + rise * (hour >= begins), code, "feverish")
        for hour in range(0, 24, 2)
        for code, value, rise, begins in (("temperature", 37, 2, 14), ("heart_rate", 78, 40, 18), ("map", 85, 0, 0))
    ]
    write(ward, labs=vitals, intervals=[interval("ward", 0, None, "feverish", "encounter")])
    page.get_by_label("Open a patient").fill("feverish")
    page.keyboard.press("Enter")
    shows(page, "Risk of hypotension within 6 hours")
    page.locator("aside details").evaluate_all("all => all.forEach(one => (one.open = true))")
    shows(page, "Open pattern:")
    assert page.locator(".diagram .ahead").count() and not any(one.get("name") == "cited" for one in traces(page))
    press(page, "so far")
    cited = {value for one in traces(page) if one.get("name") == "cited" for value in one["y"]}
    assert cited and cited <= {37, 39, 78, 118, 85}
    assert any("2024-03-01T22:00:00.000" in one["x"] and 39 in one["y"] for one in traces(page))
    page.get_by_label("As of").fill("2024-03-01T09:00")
    press(page, "Show")
    shows(page, "This is what was known at 1 Mar 2024 09:00")
    assert not any(39 in one["y"] for one in traces(page) if "temperature" in one.get("hovertemplate", ""))
    page.get_by_label("Move the moment").press("End")
    expect(row(page, "temperature")).to_contain_text("39")


def test_markup_in_an_id_a_drug_or_a_test_stays_text(page, ward):
    results = [lab(NOW - 1, 7, patient_id=MARKUP, ward=MARKUP, comment=MARKUP), lab(NOW - 1, 1, "<b>t</b>", MARKUP)]
    write(ward, labs=results, intervals=[interval("<a href='/x'>d</a>", NOW - 5, patient_id=MARKUP)])
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator("#plot")).to_contain_text("<a href='/x'>d</a>")
    expect(page.locator("#plot")).to_contain_text("<b>t</b>")
    assert page.locator("main img, #plot a").count() == 0


def test_a_model_is_counted_trained_compared_promoted_and_rolled_back(page):
    press(page, "Models")
    shows(page, "auto-ade-risk")
    press(page, "Train a model")
    page.get_by_label("Name").fill("auto-ade-risk")
    page.get_by_label("Only from the start of a drug").fill("vancomycin")
    page.get_by_label("Tests").fill("creatinine")
    shows(page, "What to predict")
    press(page, "Count the cohort")
    shows(page, "starts vancomycin")
    press(page, "Train auto-ade-risk")
    shows(page, "waits to be promoted")
    press(page, "Read the card")
    shows(page, "Will kidney injury begin")
    page.goto("/models/auto-ade-risk")
    press(page, "Promote")
    shows(page, "Roll back to version 1")
    press(page, "Roll back")
    expect(row(page, "live")).to_contain_text("1 auto")
    for button, found in (("Evaluate", "Calibration slope"), ("Check for drift", "Mean probability")):
        page.goto("/models/auto-ade-risk")
        press(page, button)
        shows(page, found)
    page.goto("/models/auto-priority")
    press(page, "Judge the log")
    shows(page, "Too few events")


@pytest.mark.parametrize("kind", ["tirp", "milprit"])
def test_a_search_leads_to_diagrams_and_to_a_patient(page, kind):
    press(page, "Patterns")
    page.get_by_label("Kind").select_option(kind)
    page.get_by_label("Least share").fill("5")
    page.get_by_label("Tests").fill("creatinine")
    page.get_by_label("Intervals", exact=True).fill("medication")
    shows(page, "Start a search")
    press(page, "Search")
    press(page, "Browse the patterns")
    shows(page, "A diagram shows order")
    assert page.locator(".diagram").first.locator("i").count() >= 2
    page.locator("tbody a").first.click()
    shows(page, "with this pattern")
    page.locator("tbody a").first.click()
    shows(page, "Timeline")


def test_an_upload_shows_its_rejected_rows_and_a_feed_its_unmapped_codes(page, ward):
    send(ward, oru(obx(5, code="L99"), patient="unmapped"))
    press(page, "Data")
    shows(page, "L99")
    table = b"patient_id,code,time,value\nu,urea,2024-03-01 10:00,5\nu,urea,soon,6\n"
    page.get_by_label("File", exact=True).set_input_files({"name": "ward.csv", "mimeType": "text/csv", "buffer": table})
    press(page, "Upload")
    shows(page, "row 3, column time")
    with page.expect_download() as download:
        press(page, "Download the rejected rows")
    assert "soon" in download.value.path().read_text()
    press(page, "Back to Data")
    expect(row(page, "ward.csv")).to_contain_text("1 rejected")


def test_empty_pages_say_what_to_do_and_a_quiet_feed_and_a_lost_server_are_named(page, local_site, faults):
    with serving(local_site.settings) as client:
        sign_in(page, str(client.base_url))
        for section, advice in (("Models", "train the first"), ("Alerts", "by themselves"), ("Worklist", "Connect")):
            press(page, section)
            shows(page, advice)
        configure(local_site, senders={"LAB": {}})
        shows(page, "The feed LAB is quiet")
    shows(page, "Not updating. The server cannot be reached.")
    page.close()
    faults[:] = [fault for fault in faults if "net::ERR_" not in fault]
