"""The site's galleries and charts, in a browser."""

from itertools import combinations

import pytest
from PIL import Image

from eitbench.plotting.colour_scales import CLASS_COLOURS
from tests.support.boards import FILLER_ROW_COUNT, HEADLINE_TASK

pytestmark = pytest.mark.browser

GET_BOUNDING_BOXES = (
    "elements => elements.map((element) => element.getBoundingClientRect().toJSON())"
)


def get_gallery_entries(page):
    return page.locator(".gallery [data-entry]:visible > div > b").all_inner_texts()


def boxes_overlap(first, second):
    width = min(first["right"], second["right"]) - max(first["left"], second["left"])
    height = min(first["bottom"], second["bottom"]) - max(first["top"], second["top"])
    return width > 0 and height > 0


def test_gallery_of_classes_has_three_colours_a_key_and_a_missing_truth_note(site, open_page):
    page = open_page("tasks/ktc2023-level1.html")

    def get_colours(entry):
        url = page.locator(f"[data-entry={entry}] img").get_attribute("src")
        counts = Image.open(site / "tasks" / url).convert("RGBA").getcolors()
        return {bytes(colour).hex() for _, (*colour, alpha) in counts if alpha}

    assert get_colours("net") == set(CLASS_COLOURS.values())
    assert get_colours("background") == {CLASS_COLOURS["water"]}
    key = {
        item.inner_text().split()[0]: item.locator("i").get_attribute("style")[-6:]
        for item in page.locator(".key .scale").all()
    }
    assert key == CLASS_COLOURS
    assert "eitbench data add ktc2023" in page.locator(".gallery").inner_text()


def test_gallery_shows_every_row_and_keeps_the_truth_in_view(open_page):
    page = open_page(f"tasks/{HEADLINE_TASK}.html")
    assert sum(name.startswith("filler") for name in get_gallery_entries(page)) == FILLER_ROW_COUNT
    page.locator(f"[data-entry=filler-{FILLER_ROW_COUNT - 5}]").scroll_into_view_if_needed()
    assert 0 <= page.locator(".truth img").bounding_box()["y"] < 100


def test_gallery_follows_the_filters_and_the_selected_entries(open_page):
    page = open_page(f"tasks/{HEADLINE_TASK}.html?source=yours")
    assert get_gallery_entries(page) == ["net"]
    assert "net.width=99" in page.locator(".gallery [data-entry]:visible").inner_text()
    page = open_page(f"tasks/{HEADLINE_TASK}.html")
    page.get_by_text("Choose entries").click()
    for entry in "sampler", "too-bright":
        page.get_by_role("checkbox", name=entry).check()
    page.goto(page.url)
    assert get_gallery_entries(page) == ["sampler", "too-bright"]


def test_gallery_has_captions_and_reports_values_outside_the_colour_scale(open_page):
    page = open_page(f"tasks/{HEADLINE_TASK}.html")
    key = page.locator(".gallery .key").inner_text().split()
    assert " ".join(key) == "conductivity ≤1 ≥5 prediction − truth ≤-4 ≥4 spread 0 ≥2"
    assert "2.0 to 10.0" in page.locator("[data-entry=too-bright] .out-of-range").inner_text()
    assert not page.locator("[data-entry=sampler] .out-of-range").count()
    assert page.locator("[data-entry=sampler] figcaption").all_inner_texts() == [
        "mean", "prediction − truth", "spread", "draw 1", "draw 2", "draw 3",
    ]  # fmt: skip
    assert get_gallery_entries(open_page(f"tasks/{HEADLINE_TASK}-noise5.html")) == [
        "net:sure",
        "net",
    ]
    assert "first 3 samples" in open_page("tasks/disks-full.html").locator(".gallery").inner_text()


def test_front_page_shows_the_best_entry_and_a_cost_chart_with_caveats(open_page):
    page = open_page("index.html")
    caption = page.locator(".hero figure").inner_text()
    assert "net:sure" in caption and "It assumes disks." in caption
    names = page.locator(".chart .series text")
    assert sorted(names.all_text_contents()) == ["mean · older code", "net", "net:sure", "twin"]
    assert not any(
        boxes_overlap(*pair) for pair in combinations(names.evaluate_all(GET_BOUNDING_BOXES), 2)
    )
    notes = page.locator(".chart-with-notes .note").inner_text()
    assert "It assumes disks." in notes and "are not comparable: on-gpu, untimed" in notes


def test_curves_page_keeps_entry_colours_labels_values_and_clips_outliers(open_page):
    page = open_page("curves.html")
    get_strokes = "lines => lines.map((line) => getComputedStyle(line).stroke)"
    net, twin = (page.locator(f"[data-series={name}] polyline") for name in ("net", "twin"))
    assert net.count() == 2
    assert len({*net.evaluate_all(get_strokes)}) == len({*twin.evaluate_all(get_strokes)}) == 1
    assert net.evaluate_all(get_strokes) != twin.evaluate_all(get_strokes)
    chart = page.locator(".chart", has=page.locator("[data-series=diverged]"))
    assert "0.35" in chart.locator("[data-series=net] text").all_text_contents()
    assert chart.locator("[data-series=net] polyline").bounding_box()["height"] > 100
    assert chart.locator("circle.clipped").count() == 3 and "beyond the axis" in chart.inner_text()
