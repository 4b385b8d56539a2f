"""The console in Chromium, with about 10,000 worklist rows and a patient of 20,000 results

The worklist is icu-2012's last U&E panels, ranked by a model. The patient is synthetic: 20 tests over a year, and 300
courses of drugs. Each figure is the median of five, from asking for the page until it is painted.
"""

import shutil
import statistics
import time

import numpy as np
from playwright.sync_api import sync_playwright

from app.training.spec import PANEL
from benchmarks.bench import DATA, DATABASES, KEY, TASKS, header, row
from tests.helpers import interval, lab, write

PLOTTED = "() => document.querySelector('#plot .trace')"
PAGES = {
    "worklist": ("/worklist", "() => document.querySelector('[data-row]')"),
    "worklist, one level": ("/worklist?level=low", "() => document.querySelector('[data-row]')"),
    "an icu-2012 patient": ("/patient?id=132539", PLOTTED),
    "the patient of 20,000 results": ("/patient?id=long-stay", PLOTTED),
    "models": ("/models", "() => document.querySelector('tbody')"),
    "data": ("/data", "() => document.querySelector('tbody')"),
}


def add_long_stay(site):
    rng, codes = np.random.default_rng(0), [*PANEL, *(f"test-{number}" for number in range(15))]
    usual = {"sodium": 139, "potassium": 4.4, "urea": 6, "creatinine": 90, "bicarbonate": 24}
    labs = [
        lab(hour, round(usual.get(code, 50) * rng.normal(1, 0.03), 1), code, "long-stay")
        for code in codes
        for hour in np.linspace(0, 8760, 1000)
    ]
    courses = [interval(f"drug-{n % 60}", 29 * n, 29 * n + 100, "long-stay") for n in range(300)]
    write(site, labs=labs, intervals=courses)


def timed(page, address, shown):
    began = time.perf_counter()
    reply = page.goto(address)
    page.wait_for_function(shown)
    page.evaluate("() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    return time.perf_counter() - began, reply.request.timing["responseStart"] / 1000


def run(bench):
    header("page", "database", "the server answers", "painted")
    data_set, spec = TASKS["icu-2012, U&E"]
    for database in DATABASES:
        installation = bench.empty(database)
        installation.command("import", DATA / data_set)
        installation.train(spec | {"watch": "on"})
        listed = installation.command("worklist", "replay", "--tests", ",".join(PANEL), "--since", "2020-01-02T05:00Z")
        with installation.site() as site:
            add_long_stay(site)
        with installation.serving() as (host, port), sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(base_url=f"http://{host}:{port}")
            page.goto("/sign-in")
            page.fill("#key", KEY)
            page.click("button.primary")
            for name, (address, shown) in PAGES.items():
                painted, answered = map(
                    statistics.median, zip(*(timed(page, address, shown) for _ in range(5)), strict=True)
                )
                row(name, database, f"{answered * 1e3:.0f} ms", f"{painted:.2f} s")
    print(f"\n{listed}")
