"""Resolves an entry such as `diffusion:mean8+iae-net` to code and settings."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from eitbench.errors import (
    MethodFailed,
    UsageError,
    format_traceback,
    make_unknown_name_error,
    make_validation_error,
)
from eitbench.interface.method import Method
from eitbench.loading.code import MethodCode, import_code
from eitbench.loading.discovery import Listing, find_method
from eitbench.loading.in_memory import check_method_class, make_source
from eitbench.loading.source import Source
from eitbench.physics.setup import Setup
from eitbench.results.entry_names import EntryPart, format_entry, parse_entry

PRESETS = "quick", "standard", "paper"
MethodLike = str | Path | Listing | type[Method] | Method
EntryLike = MethodLike | tuple[MethodLike, MethodLike]  # a pair is (completer, reconstructor)
Overrides = Mapping[str, Any]  # keyed "method.setting"


@dataclass(frozen=True)
class ConfiguredMethod:
    """A method's source with the values of its settings. The code is imported on first use."""

    source: Source
    variants: tuple[str, ...]
    preset: str | None  # None for a method without presets
    settings: dict[str, Any]
    overridden: tuple[str, ...]  # the settings that differ from those of its preset and variants
    custom: bool  # its settings or its code differ from those of its name on the leaderboard
    preset_settings: dict[str, Any] = field(default_factory=dict)  # before variants and overrides

    @cached_property
    def code(self) -> MethodCode:
        """The imported code."""
        return import_code(self.source)

    @property
    def cls(self) -> type[Method]:
        """The method's class."""
        return self.code.cls

    @property
    def name(self) -> str:
        """The method's name with its variants, such as `diffusion:mean8`."""
        return format_entry([EntryPart(self.source.listing.name, self.variants)])

    @property
    def has_fit(self) -> bool:
        """Whether the class overrides `fit`."""
        return self.cls.fit is not Method.fit

    @property
    def changed_prediction_settings(self) -> set[str]:
        """The names in `prediction_settings` whose values differ from the preset's."""
        return {
            name
            for name, value in self.preset_settings.items()
            if name in self.cls.prediction_settings and self.settings[name] != value
        }

    def reset_prediction_settings(self) -> Self:
        """Return a copy whose `prediction_settings` have the preset's values."""
        values = {name: self.preset_settings[name] for name in self.changed_prediction_settings}
        if not values:
            return self
        method = replace(self, settings=self.settings | values)
        vars(method)["code"] = self.code  # spares another import
        return method

    def reimport(self) -> Self:
        """Return a copy that imports user code anew, and so shares no module-level state."""
        return replace(self)

    def get_unsupported_reason(self, setup: Setup) -> str | None:
        """Return why the method cannot run on `setup`, or None if it can."""
        try:
            with self.code.activate():
                return self.cls.unsupported(setup)
        except Exception as error:
            raise MethodFailed(format_traceback(error)) from None

    def materialise(self, scratch_directory: Path) -> Self:
        """Return a copy whose files exist on this machine, if need be in `scratch_directory`."""
        return replace(self, source=self.source.materialise(scratch_directory))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "code"}


@dataclass(frozen=True)
class Entry:
    """The unit that is scored: one method, or a completer followed by a reconstructor."""

    name: str
    sources: tuple[Source, ...]
    methods: tuple[ConfiguredMethod, ...] = ()
    error: str | None = None  # the traceback of a failed import; `methods` is then empty

    @property
    def preset(self) -> str | None:
        """The preset, or None if no method has presets."""
        return next((method.preset for method in self.methods if method.preset), None)

    @property
    def deterministic(self) -> bool:
        """Whether the seed affects none of the methods."""
        return all(method.cls.deterministic for method in self.methods)


class _SourceWithVariants(NamedTuple):
    source: Source
    variants: tuple[str, ...] = ()


def resolve_entries(
    entries: Sequence[EntryLike], preset: str = "quick", overrides: Overrides | None = None
) -> dict[EntryLike, Entry]:
    """Import and configure each of `entries`. Every override must name one of their methods."""
    if preset not in PRESETS:
        raise make_unknown_name_error("preset", preset, PRESETS)
    parts_by_entry = {entry: _read_parts(entry) for entry in entries}
    overrides_by_method: dict[str, dict[str, Any]] = {
        part.source.listing.name: {} for parts in parts_by_entry.values() for part in parts
    }
    for key, value in (overrides or {}).items():
        method_name, dot, setting_name = key.partition(".")
        if not dot:
            raise UsageError(f"the setting {key!r} must be written METHOD.SETTING")
        if method_name not in overrides_by_method:
            kind = f"method of this run in the setting {key!r}:"
            raise make_unknown_name_error(kind, method_name, overrides_by_method)
        overrides_by_method[method_name][setting_name] = _decode_value(value)
    return {
        entry: _resolve_parts(parts, preset, overrides_by_method)
        for entry, parts in parts_by_entry.items()
    }


def resolve_entry(
    entry: EntryLike, preset: str = "quick", overrides: Overrides | None = None
) -> Entry:
    """Import and configure one entry."""
    return resolve_entries([entry], preset, overrides)[entry]


def read_method_sources(entry: EntryLike) -> list[Source]:
    """Read the files of an entry's methods without importing them."""
    return [part.source for part in _read_parts(entry)]


def has_user_code(entry: EntryLike) -> bool:
    """Return whether any method of `entry` is user code, without importing it."""
    return not all(source.is_built_in for source in read_method_sources(entry))


def _read_parts(entry: EntryLike) -> list[_SourceWithVariants]:
    if isinstance(entry, tuple) and len(entry) == 2:
        return [part for method in entry for part in _read_parts(method)]
    if isinstance(entry, Listing):
        return [_SourceWithVariants(Source.read(entry))]
    if isinstance(entry, type | Method):
        return [_SourceWithVariants(make_source(entry))]
    if isinstance(entry, str | Path):
        return [
            _SourceWithVariants(Source.read(find_method(reference)), variants)
            for reference, variants in parse_entry(str(entry))
        ]
    raise UsageError(f"a method is a name, a path or a class, not a {type(entry).__name__}")


def _resolve_parts(
    parts: list[_SourceWithVariants], preset: str, overrides_by_method: dict[str, dict[str, Any]]
) -> Entry:
    name = format_entry(EntryPart(source.listing.name, variants) for source, variants in parts)
    sources, methods = tuple(part.source for part in parts), []
    for part in parts:
        try:
            code = import_code(part.source)
        except (Exception, SystemExit) as error:
            return Entry(name, sources, error=format_traceback(error))
        check_method_class(code.cls)
        overrides = overrides_by_method[part.source.listing.name]
        methods.append(_configure_method(part, code, preset, overrides))
    kinds = [method.cls.kind for method in methods]
    if len(kinds) > 1 and kinds != ["completer", "reconstructor"]:
        raise UsageError(
            f"{name} is {' + '.join(kinds)}, but only completer+reconstructor can be joined"
        )
    return Entry(name, sources, tuple(methods))


def _configure_method(
    part: _SourceWithVariants, code: MethodCode, preset: str, overrides: dict[str, Any]
) -> ConfiguredMethod:
    """Apply the preset, then the variants, then the overrides to the class's default settings."""
    cls, source = code.cls, part.source
    if cls.presets and preset not in cls.presets:
        raise make_unknown_name_error(f"preset of {cls.name}", preset, cls.presets)
    preset_values = cls.presets.get(preset, {})
    standard_values = dict(preset_values)
    for variant in part.variants:
        if variant not in cls.variants:
            raise make_unknown_name_error(f"variant of {cls.name}", variant, cls.variants)
        standard_values |= cls.variants[variant]
    settings = _validate_settings(cls, standard_values | overrides)
    standard_settings = _validate_settings(cls, standard_values)
    overridden = tuple(name for name, value in standard_settings.items() if settings[name] != value)
    method = ConfiguredMethod(
        source=source,
        variants=part.variants,
        preset=preset if cls.presets else None,
        settings=settings,
        overridden=overridden,
        custom=bool(overridden) or (source.has_built_in_name and not source.is_built_in),
        preset_settings=_validate_settings(cls, preset_values),
    )
    vars(method)["code"] = code  # spares another import
    return method


def _decode_value(value: Any) -> Any:
    """Decode a list, a table or null from the command line's JSON. pydantic converts the rest."""
    if isinstance(value, str) and value.startswith(("[", "{", "null")):
        with suppress(ValueError):
            return json.loads(value)
    return value


def _validate_settings(cls: type[Method], values: dict[str, Any]) -> dict[str, Any]:
    """Return all settings of `cls` as JSON values, with `values` in place of the defaults."""
    defaults = cls.settings.model_dump()
    for name in values.keys() - defaults.keys():
        raise make_unknown_name_error(f"setting of {cls.name}", name, defaults)
    try:
        return dict(type(cls.settings)(**defaults | values).model_dump(mode="json"))
    except ValidationError as error:
        raise make_validation_error(f"settings of {cls.name}", error) from None
