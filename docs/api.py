"""Generate docs/api.md from the Google-style docstrings of the public API: python -m docs.api."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import eitbench
from eitbench.io.files import PACKAGE_DIRECTORY

PAGE_PATH = Path(__file__).with_suffix(".md")
#: A name is listed under the first heading with a prefix of its module's path below `eitbench`.
HEADINGS = {
    "Tasks and data": ("tasks", "data"),
    "Running, fitting and predicting": ("runner", "models", "loading"),
    "Results and scores": ("results", "leaderboard", "evaluation.exchange", "metrics"),
    "Measured data": ("imaging",),
    "Writing a method": ("interface", "evaluation"),
    "Tools for methods": ("toolkit", "runtime"),
    "Physics": ("physics", "domain"),
    "Errors": ("errors",),
}
INTRODUCTION = """# Python API

This page lists every public name of `eitbench`. `python -m docs.api` generates it from the
docstrings, and each heading links to the source, which has the type annotations. The examples run
as tests, after `import eitbench`, `import torch` and `import numpy as np`.
[From a new method to a paper](paper.md) shows the calls in context.
"""
MAX_DEFAULT_LENGTH = 30  # characters; a longer default value is not shown
SECTION_HEADER = re.compile(
    r"^(Args|Attributes|Returns|Yields|Raises|Warns|Examples?|Notes?):\n", re.MULTILINE
)
#: The sections that consist of `name: description` items.
ITEM_SECTIONS = "Args", "Raises", "Warns"


def render_page() -> str:
    """Return the text of docs/api.md."""
    names_by_heading: dict[str, list[str]] = {heading: [] for heading in HEADINGS}
    for name in sorted(eitbench.__all__, key=lambda name: (name[0].isupper(), name)):
        names_by_heading[_get_heading(getattr(eitbench, name))].append(name)
    contents = ["| topic | names |", "|---|---|"]
    blocks = []
    for heading, names in names_by_heading.items():
        contents.append(f"| {heading} | {', '.join(f'`{name}`' for name in names)} |")
        blocks.append(f"## {heading}")
        for name in names:
            blocks += _render_entry(name, getattr(eitbench, name))
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(contents), *blocks]) + "\n"


def render_docstring(docstring: str | None) -> Iterator[str]:
    """Yield the Markdown blocks of a Google-style docstring, except for its `Attributes`."""
    description, sections = _split_sections(docstring)
    sections.pop("Attributes", None)
    if description:
        yield _escape_markdown(description)
    for title, body in sections.items():
        if title in ITEM_SECTIONS:
            items = _split_items(body).items()
            yield f"**{title}**"
            yield "\n".join(f"- `{name}`: {_escape_markdown(text)}" for name, text in items)
        elif title.startswith("Example"):
            yield f"**{title}**"
            for paragraph in body.split("\n\n"):
                is_code = paragraph.startswith(">>>")
                yield f"```pycon\n{paragraph}\n```" if is_code else _escape_markdown(paragraph)
        else:
            yield f"**{title}:** {_escape_markdown(body)}"


def _split_sections(docstring: str | None) -> tuple[str, dict[str, str]]:
    """Return the text before the first section, and each section's body by its title."""
    description, *parts = SECTION_HEADER.split(inspect.cleandoc(docstring or "") + "\n")
    bodies = [textwrap.dedent(body).strip() for body in parts[1::2]]
    return description.strip(), dict(zip(parts[::2], bodies, strict=True))


def _split_items(body: str) -> dict[str, str]:
    """Return the descriptions of a section's items, whose continuation lines are indented."""
    items = (" ".join(item.split()).partition(": ") for item in re.split(r"\n(?=\S)", body))
    return {name: description for name, _, description in items if name}


def _escape_markdown(text: str) -> str:
    """Escape `*` and `<` outside code spans and indented code, where formulas use them."""
    parts = re.split(r"(`[^`]*`|^    .*$|\*\*[^*]+\*\*)", text, flags=re.MULTILINE)
    parts[::2] = [re.sub(r"\*(?=\S)|<(?=\w)", r"\\\g<0>", part) for part in parts[::2]]
    return "".join(parts)


def _get_heading(public_object: Any) -> str:
    module = public_object.__module__.removeprefix("eitbench.")
    return next(heading for heading, prefixes in HEADINGS.items() if module.startswith(prefixes))


def _render_entry(name: str, public_object: Any) -> Iterator[str]:
    source_path = Path(inspect.getfile(sys.modules[public_object.__module__]))
    yield f"### [`{name}`](../{source_path.relative_to(PACKAGE_DIRECTORY.parent).as_posix()})"
    if inspect.isclass(public_object):
        yield from _render_class(public_object)
    else:
        yield f"`{name}{_format_signature(public_object)}`"
        yield from render_docstring(public_object.__doc__)


def _render_class(cls: type[Any]) -> Iterator[str]:
    has_constructor = "__init__" in _list_function_names(cls)
    if has_constructor:
        yield f"`{cls.__name__}{_format_signature(cls.__init__)}`"
    if public_bases := [base for base in cls.__mro__[1:] if _is_public(base)]:
        yield f"Extends `{public_bases[0].__name__}`."
    yield from render_docstring(cls.__doc__)
    if has_constructor:
        yield from render_docstring(cls.__init__.__doc__)

    attributes, methods = _collect_members(cls)
    if attributes:
        rows = [f"| `{name}` | {_format_cell(text)} |" for name, text in attributes.items()]
        yield "\n".join(["| attribute | description |", "|---|---|", *rows])
    for name, method in methods.items():
        yield f"#### `{cls.__name__}.{name}{_format_signature(method)}`"
        yield from render_docstring(method.__doc__)


def _is_public(cls: type) -> bool:
    return cls.__name__ in eitbench.__all__ and getattr(eitbench, cls.__name__) is cls


def _format_signature(function: Callable) -> str:
    """Return the parameter list without annotations, and with … for a non-literal default."""

    def simplify(parameter: inspect.Parameter) -> inspect.Parameter:
        is_literal = isinstance(parameter.default, str | int | float | tuple | None)
        default = parameter.default if is_literal or parameter.default is parameter.empty else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    shown = [simplify(parameter) for parameter in parameters if parameter.name != "self"]
    return str(inspect.Signature(shown)).replace("Ellipsis", "…")


def _collect_members(cls: type) -> tuple[dict[str, str], dict[str, Callable]]:
    """Return the descriptions of the attributes, and the documented methods.

    Members of the unlisted base classes in `eitbench.interface` are included.
    """
    owners = [cls]
    for base in cls.__mro__[1:]:
        if _is_public(base) or not base.__module__.startswith("eitbench.interface"):
            break
        owners.insert(0, base)
    attributes: dict[str, str] = {}
    methods: dict[str, Callable] = {}
    for owner in owners:
        attributes |= _collect_fields(owner)
        for name in _list_function_names(owner):
            member = getattr(owner, name)
            if name.startswith("_"):
                continue
            if isinstance(member, property | cached_property):
                attributes[name] = member.__doc__ or attributes.get(name, "")
            elif member.__doc__:
                methods[name] = member
    return attributes, methods


def _list_function_names(cls: type) -> list[str]:
    statements, _ = _parse_class(cls)
    return [node.name for node in statements if isinstance(node, ast.FunctionDef)]


def _collect_fields(cls: type) -> dict[str, str]:
    """Return the attributes' descriptions, from the `Attributes` section or from comments."""
    _, sections = _split_sections(cls.__doc__)
    documented = _split_items(sections.get("Attributes", ""))
    statements, lines = _parse_class(cls)
    fields, previous_end = {}, 0
    for node in statements:
        if isinstance(node, ast.AnnAssign) and not ast.unparse(node.target).startswith("_"):
            above = [line.strip() for line in lines[previous_end : node.lineno - 1]]
            comments = [line.lstrip("#: ") for line in above if line.startswith("#:")]
            own_lines = lines[node.lineno - 1 : node.end_lineno]
            comments += [line.partition("  # ")[2] for line in own_lines]
            name = ast.unparse(node.target)
            fields[name + _format_default(node.value)] = documented.pop(name, " ".join(comments))
        previous_end = node.end_lineno or 0
    return fields | documented


def _format_default(value: ast.expr | None) -> str:
    if isinstance(value, ast.Call) and ast.unparse(value.func) == "Field" and value.args:
        value = value.args[0]
    if value is None or isinstance(value, ast.Call | ast.Name):
        return ""
    text = ast.unparse(value)
    return f" = {text}" if len(text) <= MAX_DEFAULT_LENGTH else ""


def _parse_class(cls: type) -> tuple[list[ast.stmt], list[str]]:
    """Return the statements of the class body, and the lines of the class's source."""
    source = textwrap.dedent(inspect.getsource(cls))
    (definition,) = ast.parse(source).body
    assert isinstance(definition, ast.ClassDef)
    return definition.body, source.splitlines()


def _format_cell(text: str) -> str:
    return _escape_markdown(" ".join(text.split())).replace("|", r"\|")


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
