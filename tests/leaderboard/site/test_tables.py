"""The site's tables, their downloads, filters and sorting, in a browser."""

import csv
import json
import re
import shlex
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

import eitbench
from eitbench.leaderboard.site.build import DOWNLOAD_RENDERERS
from eitbench.leaderboard.tables.formatting import format_number
from eitbench.tasks.catalog import list_suites
from tests.support.boards import HEADLINE_TASK, MARKUP_TEXT
from tests.support.commands import invoke_cli
from tests.support.files import write_method

pytestmark = pytest.mark.browser

GET_TABLES_WITH_DOWNLOADS = """
[...document.querySelectorAll(".downloads")].map((links) => ({
  files: [...links.querySelectorAll("a")].map((link) => link.href),
  lines: [...links.parentElement.previousElementSibling.querySelectorAll("tbody tr")].map(line => ({
    entry: line.querySelector("th").firstChild.textContent.trim(),
    rank: line.querySelector(".rank")?.textContent ?? "",
    numbers: [...line.querySelectorAll(".score > *")].map((part) => part.textContent).join(" "),
  })),
}))
"""
NUMBER_PATTERN = r"-?\d+\.\d+(?:e\+\d+)?"


def get_visible_texts(page, selector):
    return [text.strip() for text in page.locator(f"{selector}:visible").all_inner_texts()]


def get_entries(page, table):
    return get_visible_texts(page, f"#{table} tbody th > a")


def read_download(url):
    return Path(url2pathname(urlsplit(url).path)).read_text()


def format_record_numbers(record):
    """Return a record's numbers in the page's order: each score, its interval, its seed std."""
    names = list(record)
    values = [record[name] for name in names[names.index("metric") + 1 : names.index("missing")]]
    return [format_number(value) for value in values if value is not None]


def test_downloads_equal_the_tables_on_their_pages(site, open_page):
    compared = set()
    for path in sorted(site.rglob("*.html")):
        if 'class="downloads"' not in path.read_text():
            continue
        for table in open_page(path.relative_to(site)).evaluate(GET_TABLES_WITH_DOWNLOADS):
            csv_text, json_text, latex = map(read_download, table["files"])
            lines, records = table["lines"], json.loads(json_text)
            page_numbers = re.findall(NUMBER_PATTERN, " ".join(line["numbers"] for line in lines))
            assert [
                text for record in records for text in format_record_numbers(record)
            ] == page_numbers
            for line, record in zip(lines, records[:: len(records) // len(lines)], strict=True):
                rank_bounds = dict.fromkeys(filter(None, [record["rank"], record["worst_rank"]]))
                assert (record["entry"], "–".join(map(str, rank_bounds))) == (
                    line["entry"],
                    line["rank"],
                )
            for record, cells in zip(records, csv.DictReader(csv_text.splitlines()), strict=True):
                for name, value in record.items():
                    if isinstance(value, str):
                        assert cells[name].lstrip("'") == value.lstrip("'")
                    else:
                        assert (float(cells[name]) if cells[name] else None) == value
            body = "".join(re.findall(r"(?s)\n\\midrule(.*?)\\bottomrule", latex))
            assert sorted(re.findall(NUMBER_PATTERN, body)) == sorted(
                page_numbers
                + re.findall(NUMBER_PATTERN, " ".join(re.findall(r"[\d.]+ (?:s|min)", body)))
            )
            compared |= {Path(url).name for url in table["files"]}
    assert compared == {path.name for path in site.glob("*/*") if path.suffix in DOWNLOAD_RENDERERS}
    headline = json.loads((site / f"tasks/{HEADLINE_TASK}.json").read_text())
    assert any(record["spread"] for record in headline)
    assert "reported" in {record["source"] for record in headline}


def test_method_page_commands_reproduce_their_scores(page):
    write_method("flat", "")
    write_method("broken", "", head="import absent_library")
    options = {"serial": True, "tracking": False, "quiet": True}
    eitbench.run("disks-full", ["flat.py", "broken.py"], limit=2, **options)
    eitbench.run("tiny.toml", "gaussian", settings={"gaussian.rank": 3}, **options)
    eitbench.run("tiny.toml", "gaussian", split="validation", **options)
    site = eitbench.build_site("site", published=Path("none")).parent
    statuses = []
    for path in sorted(site.glob("methods/*.html")):
        page.goto(path.as_uri())
        for line in page.locator("#ranks tbody tr").all():
            _, *arguments = shlex.split(line.locator(".command").text_content())
            failed = line.locator(".tag.failed").count() > 0
            extra = "--serial", "--no-tracking", "--json", "--workspace", "elsewhere"
            (row,) = json.loads(invoke_cli(*arguments, *extra, status=int(failed)))
            statuses.append(row["status"])
            if not failed:
                assert line.locator(".score span").inner_text() == format_number(
                    row["metrics"]["re"]
                )
    assert statuses == ["failed", "ok", "ok", "ok"]


def test_front_page_ranks_the_tracks_side_by_side(open_page):
    page = open_page("index.html")
    suites = {suite.name for suite in list_suites()}
    tracks = [name for name in ("core", "robustness", "electrodes", "ktc2023") if name in suites]
    assert get_visible_texts(page, ".tracks h3 a") == tracks
    first, second = (page.locator(f"#{name}").bounding_box() for name in tracks[:2])
    assert first["y"] == second["y"] and first["x"] + first["width"] < second["x"]
    assert get_visible_texts(page, "#core .rank")[:6] == ["1", "2–3", "2–3", "4", "5", "6"]
    assert get_visible_texts(page, "#core td:nth-child(4)")[:5] == [
        "6.2 s",
        "5.0 s",
        "5.0 s",
        "GPU",
        "unscaled",
    ]
    assert get_visible_texts(page, "#ktc2023 .rank")[:2] == ["1", "2"]
    assert all("[" in text for text in get_visible_texts(page, "#ktc2023 .score")[:2])
    assert "2 of " in page.locator("#robustness").inner_text()
    first_track = get_visible_texts(page, ".tracks section")[0]
    assert "own mesh" in first_track and "no completer" in first_track


def test_method_page_shows_ranked_settings_first_and_marks_custom_ones(open_page):
    ranked, custom = get_visible_texts(open_page("methods/net.html"), ".configuration")
    assert ranked.split()[-2:] == ["net.width", "8"] and "custom" not in ranked
    assert "Run with net.width=99" in custom
    assert (
        "width = 64 in place of 8"
        in get_visible_texts(open_page("methods/net.sure.html"), ".variant")[0]
    )


@pytest.mark.parametrize("url", ["tasks/disks-full.html", "suites/core.html", "methods.html"])
def test_tables_mark_local_partial_custom_and_failed_rows_with_reasons(open_page, url):
    lines = get_visible_texts(open_page(url), "tbody tr")
    reasons = {
        "subset": ("partial", "first 3 samples"),
        "net": ("custom", "net.width=99"),
        "broken": ("failed", MARKUP_TEXT),
        "electrodes-only": ("unsupported", "it needs electrodes"),
    }
    for entry, words in reasons.items():
        assert any(all(word in line for word in (entry, "yours", *words)) for line in lines), entry


def test_search_normalises_the_query_and_reports_no_match(open_page):
    page = open_page("tasks.html")
    assert {"Dataset", "Mask", "Noise"} <= set(get_visible_texts(page, "#tasks thead th"))
    assert "polygons-full" not in get_entries(page, "tasks") + get_entries(
        page, "tasks-without-results"
    )
    page.get_by_label("Find").fill("disks 1%")
    assert get_entries(page, "tasks") == [HEADLINE_TASK, f"{HEADLINE_TASK}-noise5"]
    assert "disks-random-1pct" in get_entries(page, "tasks-without-results")
    page.get_by_label("Find").fill("Shepp Logan")
    assert len(get_entries(page, "tasks")) == 6 and not get_visible_texts(page, ".no-match")
    page.get_by_label("Find").fill("zebra")
    assert not get_entries(page, "tasks") and get_visible_texts(page, ".no-match")


def test_sorting_and_filters_work_by_keyboard_and_persist_in_the_url(open_page):
    page = open_page("tasks/disks-full.html")
    for descending in False, True:
        page.get_by_role("button", name="SSIM").press("Enter")
        scores = list(map(float, get_visible_texts(page, "#reconstructions .score:nth-child(5)")))
        assert scores == sorted(scores, reverse=descending) and len(set(scores)) > 5
    page.get_by_label("Find").fill("NET")
    page.get_by_label("Source").select_option("yours")
    page.goto(page.url)
    assert get_entries(page, "reconstructions") == ["net"]
    assert page.locator("[aria-sort=descending]").inner_text().startswith("SSIM")


def test_filters_follow_the_url_on_back_and_forward_after_the_skip_link(open_page):
    page = open_page("tasks/disks-full.html")
    all_entries = get_entries(page, "reconstructions")
    page.get_by_role("link", name="Skip to the content").press("Enter")
    page.get_by_label("Find").fill("twin")
    page.go_back()
    page.wait_for_function("!location.search && !document.querySelector('[name=find]').value")
    assert get_entries(page, "reconstructions") == all_entries
    page.go_forward()
    page.wait_for_function("document.querySelector('[name=find]').value == 'twin'")
    assert get_entries(page, "reconstructions") == ["twin"]


def test_site_escapes_user_text_in_pages_and_downloads(site, open_page):
    page = open_page("tasks/disks-full.html")
    assert page.get_by_text(MARKUP_TEXT).count() == 2
    records = csv.DictReader((site / "tasks/disks-full.csv").read_text().splitlines())
    assert [record["authors"] for record in records if record["entry"] == "markup_entry"] == [
        "'" + MARKUP_TEXT
    ]
    assert r"\input" not in (site / "tasks/disks-full.tex").read_text()
    page.get_by_role("link", name="markup_entry").click()
    assert page.title() == "markup_entry · eitbench"
    assert page.get_by_text(MARKUP_TEXT).count() >= 2


def test_tables_are_readable_without_javascript(site, browser):
    page = browser.new_page(java_script_enabled=False)
    page.goto((site / "tasks/polygons-full.html").as_uri())
    assert page.locator(".tag.not-run").count() >= 4
    page.goto((site / "tasks/disks-full.html").as_uri())
    assert page.get_by_role("rowheader", name="twin").is_visible()
    assert not page.get_by_label("Find").is_visible()
    page.close()
