"""The whole site, built from the published results."""

import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import eitbench
from eitbench.leaderboard.ranking.board import load_board
from tests.support.boards import HEADLINE_TASK
from tests.support.commands import build_command, invoke_cli, run_serial
from tests.support.files import write_text
from tests.support.tasks import TINY_TASK_TOML

PUBLISHED = Path("published")


@pytest.fixture(scope="module")
def published_site(tmp_path_factory):
    """Build the site in a new process, and check that this imports no heavy library."""
    workspace = tmp_path_factory.mktemp("workspace")
    script = "import eitbench, sys; eitbench.build_site(*sys.argv[1:]); print(*sys.modules)"
    out = workspace / "a sub" / "path"
    modules = subprocess.check_output(
        [sys.executable, "-W", "error", "-c", script, out, workspace], text=True
    )
    assert not {"torch", "mlflow", "ray", "matplotlib"} & set(modules.split())
    return out


class LinkParser(HTMLParser):
    """Collects the (tag, URL) pairs and the element ids of a page."""

    def __init__(self, path):
        super().__init__()
        self.urls, self.ids = set(), set()
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        values = dict(attributes)
        self.urls |= {(tag, values[name]) for name in ("href", "src") if name in values}
        self.ids.add(values.get("id"))


def test_site_has_no_broken_link_and_no_external_resource(published_site):
    pages = {path: LinkParser(path) for path in published_site.rglob("*.html")}
    assert len(pages) > 130
    for path, links in pages.items():
        for tag, url in links.urls:
            parts = urlsplit(url)
            if parts.scheme:
                assert (tag, parts.scheme) in [("a", "https"), ("a", "http")]
                continue
            target = (path.parent / unquote(parts.path)).resolve() if parts.path else path
            assert target.is_file() and target.is_relative_to(published_site), (path, url)
            if parts.fragment and target.parent.name != "manual":
                assert parts.fragment in pages[target].ids, (path, url)


@pytest.mark.browser
def test_pages_show_entry_and_first_score_within_a_phones_width(published_site, page):
    page.set_viewport_size({"width": 375, "height": 700})
    names = "index", "tasks", "methods", "curves", "manual/methods", "code/irgn"
    names += "suites/core", "suites/diffusion-paper", "suites/ktc2023", "methods/diffusion--iae-net"
    names += f"tasks/{HEADLINE_TASK}", "tasks/ktc2023-level7", "tasks/anomalies-full-noise1"
    get_first_scores = """[...document.querySelectorAll("th + .score")].map((cell) => [
        cell.getBoundingClientRect().right, cell.querySelector("small")?.textContent[0] ?? "["])"""
    for name in names:
        page.goto((published_site / f"{name}.html").as_uri())
        assert page.title().endswith("eitbench")
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)"), name
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, name
        assert all(
            right <= 375 and start in "[±" for right, start in page.evaluate(get_first_scores)
        )


@pytest.mark.browser
def test_pages_define_their_terms_and_link_to_papers_code_and_the_manual(published_site, page):
    page.goto((published_site / f"tasks/{HEADLINE_TASK}.html").as_uri())
    terms = page.locator(".terms dt").all_inner_texts()
    assert {"RE", "DtN", "preset", "floor"} <= set(terms) and "KTC score" not in terms
    page.get_by_role("link", name="diffusion+iae-net", exact=True).first.click()
    assert page.get_by_role("heading", name="About diffusion").is_visible()
    page.get_by_role("link", name="its reported scores beside ours").first.click()
    assert "our networks are smaller" in page.get_by_role("main").inner_text()
    page.go_back()
    page.get_by_role("link", name="methods/diffusion").click()
    assert "(eitbench.Completer)" in page.get_by_role("main").inner_text()
    page.get_by_role("link", name="Manual").click()
    assert "make run" in page.get_by_role("main").inner_text()


@pytest.mark.browser
def test_serve_offers_the_site_and_its_downloads_on_loopback(page):
    with subprocess.Popen(
        build_command("serve", "--port", 0),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as server:
        try:
            url = server.stdout.readline().strip()
            page.goto(url)
            with page.expect_download() as download:
                page.get_by_role("contentinfo").get_by_role("link", name="CSV").click()
            text = download.value.path().read_text()
        finally:
            page.goto("about:blank")
            server.kill()
    assert url.startswith("http://127.0.0.1:")
    assert text.startswith("task,rank,entry")


def test_site_gives_each_version_of_an_edited_task_file_its_own_page():
    (before,) = run_serial("mean")
    write_text("tiny.toml", "noise = 0.5" + TINY_TASK_TOML)
    (after,) = run_serial("mean")
    names = {f"tiny-{result.fingerprint[:8]}" for result in (before, after)}
    boards = load_board(Path(".eitbench"), PUBLISHED).tasks
    assert {boards[name].task.noise for name in names} == {0, 0.5}
    assert [len(boards[name].rows) for name in names] == [1, 1]
    assert names <= set(invoke_cli("results").split())
    eitbench.build_site("site", published=PUBLISHED)
    assert all(Path(f"site/tasks/{name}.html").exists() for name in names)
