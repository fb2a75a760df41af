"""Renders the manual and the built-in methods' READMEs from Markdown to HTML for the site."""

import os
import re
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from eitbench.io.files import BUNDLED_DIRECTORY
from eitbench.loading.discovery import list_built_in_methods

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")
_URL_ATTRIBUTES = {"link_open": "href", "image": "src"}  # by token type


@dataclass(frozen=True)
class Document:
    """A rendered Markdown file. `html` excludes the title."""

    title: str
    html: Markup


@cache
def get_page_urls() -> dict[Path, str]:
    """Map the repository's files and directories that the site shows to their URLs."""
    urls = {BUNDLED_DIRECTORY / "README.md": "manual/index.html"}
    urls |= {
        path: f"manual/{path.stem}.html" for path in sorted(BUNDLED_DIRECTORY.glob("docs/*.md"))
    }
    urls |= {path: f"manual/{path.name}" for path in BUNDLED_DIRECTORY.glob("docs/*.png")}
    for directory in get_method_directories().values():
        urls |= dict.fromkeys([directory, directory / "README.md"], f"code/{directory.name}.html")
    return urls | {BUNDLED_DIRECTORY / "methods": "methods.html"}


def get_method_directories() -> dict[str, Path]:
    """Return the source directory of each built-in method, by name."""
    return {
        listing.name: listing.directory for listing in list_built_in_methods() if listing.directory
    }


@cache
def render_document(source: Path, repository_url: str) -> Document:
    """Render a Markdown file for a page one directory below the root of the site."""
    text = source.read_text(encoding="utf-8") if source.exists() else ""
    title = source.parent.name
    if text.startswith("# "):
        title, _, text = text.removeprefix("# ").partition("\n")
    tokens = _MARKDOWN.parse(re.sub(r"(?s)<!--.*?-->", "", text))
    for token, next_token in pairwise(tokens):
        if token.type == "heading_open":  # the anchor that GitHub gives the heading
            anchor = re.sub(r"[^\w -]", "", next_token.content.lower()).replace(" ", "-")
            token.attrSet("id", anchor)
        if token.type in ("table_open", "fence"):
            token.attrSet("tabindex", "0")  # so that the keyboard can scroll it
    for token in tokens:
        for child in token.children or []:
            if child.type in _URL_ATTRIBUTES:
                _rewrite_link(child, source, repository_url)
    return Document(title, Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})))


def _rewrite_link(token: Token, source: Path, repository_url: str) -> None:
    """Point a relative link at the site's page for its target, or the repository, or remove it."""
    attribute = _URL_ATTRIBUTES[token.type]
    target = urlsplit(str(token.attrGet(attribute)))
    if target.scheme or not target.path:
        return
    path = Path(os.path.normpath(source.parent / target.path))
    if path in get_page_urls():
        fragment = f"#{target.fragment}" if target.fragment else ""
        token.attrSet(attribute, f"../{get_page_urls()[path]}{fragment}")
    elif repository_url and path.is_relative_to(BUNDLED_DIRECTORY):
        relative_path = path.relative_to(BUNDLED_DIRECTORY).as_posix()
        token.attrSet(attribute, f"{repository_url}/blob/HEAD/{relative_path}")
    else:
        del token.attrs[attribute]
