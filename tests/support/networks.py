"""The learned methods, made small."""

import importlib
import json

import pytest
import torch

from eitbench.loading.discovery import find_method

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


#: Each learned method, made small enough to fit in a second or two.
SMALL_NETWORK_SETTINGS = {
    "diffusion": {"width": 16, "patch": 2, "gaussian_rank": 8, "sampler_steps": 3},
    "iae-net": {"width": 8, "modes": 4, "blocks": 1, "patch": 16, "gaussian_rank": 8},
    "deeponet": {"branch": (32, 32), "trunk": (32,), "candidates": 128, "points": 64},
    "unet": {"widths": (16, 16), "patch": 8},
    "polar-net": {"width": 16, "blocks": 1, "gaussian_rank": 8}
    | {"corrector_width": 16, "corrector_blocks": 1, "corrected": 2, "rounds": 2},
    "polar-completion": {"width": 16, "blocks": 1, "gaussian_rank": 8},
}


def make_small_settings(*names, **changes):
    common = {"steps": 4, "batch": 4, "checks": 1} | changes
    return {
        f"{name}.{key}": value
        for name in names
        for key, value in (SMALL_NETWORK_SETTINGS[name] | common).items()
    }


def make_small_flags(*names, **changes):
    settings = make_small_settings(*names, **changes)
    return ["--set", *(f"{key}={json.dumps(value)}" for key, value in settings.items())]


def create_method(name, preset="quick", **changes):
    listing = find_method(name)
    module = importlib.import_module(f"methods.{listing.directory.name}.{listing.file.stem}")
    cls = getattr(module, listing.class_name)
    method = cls()
    method.settings = type(cls.settings)(**cls.presets.get(preset, {}) | changes)
    return method


def get_network(method):
    return next(value for value in vars(method).values() if isinstance(value, torch.nn.Module))


def predict_batch(method, observed):
    return (method.complete if method.kind == "completer" else method.reconstruct)(observed)
