"""Saves and restores process-wide settings, so that one method cannot change them for another."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

INHERITED = object()  # the default of a setting that keeps the caller's value


@dataclass(frozen=True, eq=False)
class GlobalSetting:
    """A process-wide setting, such as torch's default dtype."""

    get: Callable[[], Any]
    set: Callable[[Any], object]
    default: Any = INHERITED  # the value with which every step starts


GlobalState = dict[GlobalSetting, Any]


def _make_attribute_setting(owner: object, name: str, default: Any) -> GlobalSetting:
    return GlobalSetting(partial(getattr, owner, name), partial(setattr, owner, name), default)


def _make_autocast_setting(device_type: str) -> GlobalSetting:
    getter = partial(torch.is_autocast_enabled, device_type)
    return GlobalSetting(getter, partial(torch.set_autocast_enabled, device_type), False)


def _set_default_device(device: torch.device) -> None:
    # An explicit default device adds overhead to every call of torch.
    torch.set_default_device(None if device.type == "cpu" else device)


def _get_matmul_precision() -> str | None:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # it was set for one backend only
        return None


def _set_matmul_precision(precision: str | None) -> None:
    torch.set_float32_matmul_precision(precision or "highest")


def _is_flushing_denormals() -> bool:
    return sys.float_info.min / 2 == 0


def _set_environment(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)


def _set_search_path(directories: list[str]) -> None:
    sys.path[:] = directories


def _set_warning_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters  # type: ignore[index]


_DEFAULT_NUMPY_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
GLOBAL_SETTINGS = [
    GlobalSetting(torch.get_default_dtype, torch.set_default_dtype, torch.float32),
    GlobalSetting(torch.get_default_device, _set_default_device, torch.device("cpu")),
    GlobalSetting(torch.is_grad_enabled, torch.set_grad_enabled, True),
    GlobalSetting(torch.is_anomaly_enabled, torch.set_anomaly_enabled, False),
    GlobalSetting(
        torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, False
    ),
    GlobalSetting(_get_matmul_precision, _set_matmul_precision, "highest"),
    GlobalSetting(_is_flushing_denormals, torch.set_flush_denormal, False),
    GlobalSetting(torch.get_num_threads, torch.set_num_threads),
    _make_autocast_setting("cpu"),
    _make_autocast_setting("cuda"),
    _make_attribute_setting(torch.backends.mkldnn, "enabled", True),
    _make_attribute_setting(torch.backends.cudnn, "benchmark", False),
    _make_attribute_setting(torch.backends.cudnn, "deterministic", False),
    GlobalSetting(np.geterr, lambda errors: np.seterr(**errors), _DEFAULT_NUMPY_ERRORS),
    GlobalSetting(os.getcwd, os.chdir),
    GlobalSetting(os.environ.copy, _set_environment),
    GlobalSetting(lambda: list(sys.path), _set_search_path),
    GlobalSetting(lambda: list(warnings.filters), _set_warning_filters),
]


def get_global_state() -> GlobalState:
    """Return the current value of every setting."""
    return {setting: setting.get() for setting in GLOBAL_SETTINGS}


def get_global_changes(earlier: GlobalState) -> GlobalState:
    """Return the current values of the settings that differ from `earlier`."""
    current = get_global_state()
    return {setting: value for setting, value in current.items() if value != earlier[setting]}


@contextmanager
def reset_global_state(overrides: GlobalState | None = None) -> Iterator[None]:
    """Apply the defaults of a new process, with `overrides`. Restore every setting on exit."""
    original = get_global_state()
    defaults = {
        setting: setting.default for setting in original if setting.default is not INHERITED
    }
    _set_global_state(defaults | (overrides or {}))
    try:
        yield
    finally:
        _set_global_state(original)


def _set_global_state(state: GlobalState) -> None:
    for setting, value in state.items():
        if setting.get() != value:
            setting.set(value)
