"""The site replaces and deletes only the files that it wrote."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import eitbench
from eitbench.leaderboard.site import directory as directory_module
from eitbench.leaderboard.site.directory import GENERATOR_TAG, MANIFEST_NAME, SiteDirectory
from tests.support.boards import make_result
from tests.support.files import write_text

SITE, LOCAL, PUBLISHED = Path("site"), Path(".eitbench/results"), Path("published")


def read_files():
    paths = filter(Path.is_file, SITE.rglob("*"))
    return {path.relative_to(SITE).as_posix(): path.read_bytes() for path in paths}


def write_site(*urls):
    """Build a minimal site that consists of `urls`."""
    directory = SiteDirectory(SITE)
    for url in urls:
        directory.add_file(url, GENERATOR_TAG)
    directory.write_files()


def test_build_site_changes_nothing_if_it_would_replace_a_users_file():
    urls = "all.csv", "assets/style.css", "index.html", "methods.html", "tasks/disks-full.html"
    for url in urls:
        write_text(f"site/{url}", "mine")
    with pytest.raises(eitbench.UsageError, match=f"would replace {', '.join(urls)}, which"):
        eitbench.build_site(SITE, published=PUBLISHED)
    assert read_files() == dict.fromkeys(urls, b"mine")


@pytest.mark.parametrize("has_manifest", [True, False], ids=["current", "first-release"])
def test_build_site_deletes_its_stale_files_and_keeps_the_users(monkeypatch, has_manifest):
    layers = dict.fromkeys(["truth", "image"], np.ones((128, 128)))
    deleted_result = make_result(LOCAL, "deleted", 0.3, "disks-random-7pct", layers=layers)
    eitbench.build_site(SITE, published=PUBLISHED)
    first_build = read_files().keys()
    if not has_manifest:
        (SITE / MANIFEST_NAME).unlink()
    user_files = {
        "tasks/mine.html",
        "tasks/mine.csv",
        "tasks/disks-full--mine.csv",
        "pictures/a.png",
    }
    for url in user_files:
        write_text(f"site/{url}", "mine")
    deleted_result.path.unlink()
    monkeypatch.setenv("EITBENCH_REPOSITORY", "https://example.org/eitbench")
    front_page = eitbench.build_site(SITE, published=PUBLISHED)
    second_build = read_files().keys()
    removed_directories = {Path(url).parent.name for url in first_build - second_build}
    assert removed_directories == {"tasks", "methods", "pictures"}
    assert user_files <= second_build
    assert not any("7pct" in url or "deleted" in url for url in second_build)
    assert '<a href="https://example.org/eitbench">Repository' in front_page.read_text()


def test_write_files_keeps_user_files_that_resemble_its_own():
    write_text(f"site/pictures/{'0' * 20}.png", "mine")
    write_site("index.html", "tasks/a.html")
    shutil.copy(SITE / "tasks/a.html", SITE / "tasks/copy.html")
    write_text("site/tasks/a.csv", "mine")
    write_site("index.html")
    expected = {MANIFEST_NAME, "index.html", "tasks/a.csv", "tasks/copy.html"}
    assert read_files().keys() == {*expected, f"pictures/{'0' * 20}.png"}


def test_write_files_does_not_replace_a_user_file_at_a_formerly_used_path():
    write_site("index.html", "tasks/a.csv")
    write_site("index.html")
    write_text("site/tasks/a.csv", "mine")
    with pytest.raises(eitbench.UsageError, match=r"would replace tasks/a\.csv"):
        write_site("index.html", "tasks/a.csv")
    assert read_files()["tasks/a.csv"] == b"mine"


def test_write_files_completes_an_interrupted_build(monkeypatch):
    write_file = directory_module.write_file

    def interrupt_at_front_page(path, content):
        if path.name == "index.html":
            raise KeyboardInterrupt
        write_file(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(directory_module, "write_file", interrupt_at_front_page)
        write_site("all.csv", "stale.csv", "index.html")
    write_site("all.csv", "index.html")
    assert read_files().keys() == {MANIFEST_NAME, "all.csv", "index.html"}


def test_write_files_deletes_nothing_outside_the_directory():
    write_text(f"site/{MANIFEST_NAME}", '{"format": 1, "files": ["../tiny.toml"]}')
    write_site("index.html")
    assert Path("tiny.toml").exists()


@pytest.mark.parametrize("content", ["{", "[]", '{"format": 2, "files": []}'])
def test_write_files_rejects_an_invalid_manifest(content):
    write_text(f"site/{MANIFEST_NAME}", content)
    with pytest.raises(eitbench.UsageError, match="expected a site manifest of format 1"):
        write_site("index.html")
    assert read_files() == {MANIFEST_NAME: content.encode()}
