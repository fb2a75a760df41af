"""Fixtures: a site of synthetic results with every special kind of row, and a browser."""

import shutil

import numpy as np
import pytest

import eitbench
from eitbench.domain.grids import IMAGE_PIXELS
from eitbench.results.schema import About, Cost, Provenance
from tests.support.boards import (
    FILLER_ROW_COUNT,
    HEADLINE_TASK,
    MARKUP_TEXT,
    make_method,
    make_result,
)

TRUTH = np.where(np.hypot(*(IMAGE_PIXELS - 0.3).T) < 0.3, 5.0, 1.0)


def make_layers(brightness, **other_layers):
    return {"truth": TRUTH, "image": brightness * TRUTH, **other_layers}


def save_published_results(directory):
    net = {"preset": "quick", "seed": 0, "methods": make_method("net", settings={"width": 8})}
    sure = make_method("net", settings={"width": 64}, caveats=("It assumes disks.",))
    for task in eitbench.load_suite("core").tasks:
        make_result(
            directory, "net:sure", 0.16, task, layers=make_layers(1), **net | {"methods": sure}
        )
        make_result(directory, "net", 0.2, task, layers=make_layers(0.9), **net)
        make_result(directory, "twin", 0.2001, task)
        make_result(directory, "on-gpu", 0.3, task, provenance=Provenance(gpu=True))
        make_result(directory, "untimed", 0.4, task, cost=Cost(cpu_seconds=1))
        make_result(directory, "mean", 0.6, task)
    make_result(directory, "net", 0.21, HEADLINE_TASK, **net | {"seed": 1})
    draws = dict.fromkeys(["spread", "draw1", "draw2", "draw3"], TRUTH / 5)
    make_result(directory, "sampler", 0.25, HEADLINE_TASK, layers=make_layers(1, **draws))
    make_result(directory, "too-bright", 0.5, HEADLINE_TASK, layers=make_layers(2))
    for index in range(FILLER_ROW_COUNT):
        make_result(
            directory, f"filler-{index}", 0.7 + index / 100, HEADLINE_TASK, layers=make_layers(0.5)
        )
    for kind in "submatrix", "random":
        for rate in 5, 15, 30:
            make_result(directory, "net", 0.15 + 1 / rate, f"disks-{kind}-{rate}pct", **net)
            make_result(directory, "twin", 0.3 + 1 / rate, f"disks-{kind}-{rate}pct")
    for rate in 5, 15, 30:
        make_result(directory, "diverged", 1000 * rate, f"disks-random-{rate}pct")
    for task in eitbench.load_suite("ktc2023").tasks:
        classes = np.digitize(IMAGE_PIXELS[..., 0], [-0.3, 0.3])
        make_result(directory, "net", 0.3, task, layers={"image": classes}, **net)
        make_result(directory, "background", 0.7, task, layers={"image": np.ones((128, 128))})


def save_local_results(directory):
    with_markup = make_method(
        "markup", settings={MARKUP_TEXT: MARKUP_TEXT}, summary=MARKUP_TEXT, caveats=(MARKUP_TEXT,)
    )
    make_result(
        directory, "markup_entry", 0.5, about=About(authors=MARKUP_TEXT), methods=with_markup
    )
    make_result(directory, "broken", 1, status="failed", reason=MARKUP_TEXT)
    make_result(directory, "electrodes-only", 1, status="unsupported", reason="it needs electrodes")
    make_result(directory, "subset", 0.17, limit=3, layers=make_layers(1))
    tuned = make_method("net", settings={"width": 99}, overridden=("width",))
    custom = {"custom": True, "preset": "quick", "seed": 0, "layers": make_layers(1)}
    for task in "disks-full", HEADLINE_TASK:
        make_result(directory, "net", 0.15, task, methods=tuned, **custom)


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("board")
    save_published_results(directory / "published")
    save_local_results(directory / "results")
    return eitbench.build_site(directory / "site", directory, directory / "published").parent


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import sync_playwright

    executable = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if executable is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=executable,
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )


@pytest.fixture(scope="package")
def shared_page(browser):
    """One page for all tests, since each new one starts a process, and the errors that it logs."""
    page, errors = browser.new_page(), []

    def record_failure(request):
        # Navigating away aborts pending requests, such as for the icon, which is not an error.
        if "ERR_ABORTED" not in request.failure:
            errors.append(request.url)

    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("requestfailed", record_failure)
    return page, errors


@pytest.fixture
def page(shared_page):
    page, errors = shared_page
    errors.clear()
    page.set_viewport_size({"width": 1280, "height": 720})
    yield page
    assert not errors


@pytest.fixture
def open_page(site, page):
    def navigate(url):
        page.goto(f"{site.as_uri()}/{url}")
        return page

    return navigate
