"""The golden cases: every built-in method and variant on tiny tasks, in float32 on one thread."""

import importlib
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

import eitbench
from tests.support.networks import SMALL_NETWORK_SETTINGS, create_method, predict_batch
from tests.support.tasks import get_training_set, make_small_task

SAMPLE_COUNT = 2
TOLERANCE = 3e-3  # relative; instruction sets and BLAS kernels differ by a quarter of it at most
GRID_SIDE = 4  # of the block means and of the point values that summarise an answer

TANK = make_small_task("ktc2023-level3", nodes=64)
TASKS = {
    "dtn-sparse": make_small_task("disks-submatrix-15pct"),
    # Over 400 distinct readings, so the toolkit iterates and does not form the Jacobian.
    "dtn-dense": make_small_task("disks-random-70pct-noise5"),
    "electrodes": make_small_task("anomalies-full-noise1"),
    "thorax": make_small_task("thorax-random-50pct-noise1"),
    "classes": TANK.replace_fields(dataset=TANK.dataset.replace_fields(measured=None)),
}
#: A measured task, fitted on simulations with the instrument's errors. It needs no recording.
INSTRUMENT = "instrument"
INSTRUMENT_METHODS = "deeponet", "iae-net", "noser", "polar-net", "unet"
#: Variants differ from their method in settings alone, so three kinds of task are enough for them.
VARIANT_TASKS = "dtn-sparse", "electrodes", "classes"
PIPELINES = "gaussian-completion+irgn:linear", "diffusion:posterior+gaussian"

TRAINING = {"steps": 10, "batch": 4, "checks": 1, "warmup": 0, "bfloat16": False, "simulations": 16}
SETTINGS = {name: sizes | TRAINING for name, sizes in SMALL_NETWORK_SETTINGS.items()} | {
    "d-bar": {"validation": 2, "radii": (3, 4), "cut_offs": (8,), "spreads": (0.1,)}
    | {"model_errors": (0.03,), "modes": 8, "step": 1},
    "greit": {"validation": 2, "weights": (1e-3, 0.1), "radii": (0.1,)},
    "irgn": {"validation": 2, "lengths": (0.3,), "modes": 60, "steps": 6},
    "noser": {"validation": 2, "weights": (1e-3, 0.1)},
    "tv": {"validation": 2, "weights": (1e-5, 1e-3), "steps": 4, "effort": 400},
}
SETTINGS["polar-net"] |= {"draws": 2, "views": 2}
# With more inputs than samples, whitening would have a null space whose basis rounding decides.
SETTINGS["deeponet"] |= {"largest_side": 4}
# Its training amplifies rounding differences between processors tenfold within ten steps.
SETTINGS["iae-net"] |= {"steps": 4}


def get_method_classes():
    """The built-in methods' classes by name."""
    classes = {}
    for listing in eitbench.list_methods():
        module = importlib.import_module(f"methods.{listing.file.parent.name}.{listing.file.stem}")
        classes[listing.name] = getattr(module, listing.class_name)
    return classes


def get_method_names(entry):
    return [part.partition(":")[0] for part in entry.split("+")]


def list_cases(name):
    """The method's cases, each named `task/entry`. A pipeline is a case of both its methods."""
    cls, cases = get_method_classes()[name], []
    for task_name, task in TASKS.items():
        if cls.unsupported(task.setup) or (cls.kind == "completer" and not task.mask.hides):
            continue
        cases.append(f"{task_name}/{name}")
        if task_name in VARIANT_TASKS:
            cases += [f"{task_name}/{name}:{variant}" for variant in cls.variants]
    if name in INSTRUMENT_METHODS:
        cases.append(f"{INSTRUMENT}/{name}")
    return cases + [f"dtn-sparse/{entry}" for entry in PIPELINES if name in get_method_names(entry)]


def get_pinned_settings(cls):
    """The defaults, and what each preset and each variant changes, as JSON values."""
    settings_type = type(cls.settings)
    defaults = cls.settings.model_dump()
    groups = {f"preset {name}": changes for name, changes in cls.presets.items()}
    groups |= {f"variant {name}": changes for name, changes in cls.variants.items()}
    pinned = {"defaults": cls.settings.model_dump(mode="json")}
    for group, changes in groups.items():
        pinned[group] = settings_type(**defaults | changes).model_dump(
            mode="json", include=set(changes)
        )
    return pinned


def compute_summary(case, workspace):
    """Fit and predict, and reduce the answers to a short vector."""
    task_name, entry = case.split("/")
    if task_name == INSTRUMENT:
        return summarise_answers(_predict_with_instrument_errors(entry))
    settings = {
        f"{name}.{key}": value
        for name in get_method_names(entry)
        for key, value in SETTINGS.get(name, {}).items()
    }
    options = {"settings": settings, "limit": SAMPLE_COUNT, "workspace": workspace, "quiet": True}
    return summarise_answers(eitbench.predict(TASKS[task_name], entry, **options))


def summarise_answers(answers):
    """Block means, which any change moves, and point values, which show sharpness."""
    planes = answers.double().flatten(0, -3)
    first_and_last = planes[[0, -1]]
    means = functional.adaptive_avg_pool2d(first_and_last, GRID_SIDE)
    rows, columns = (
        torch.linspace(0, side - 1, GRID_SIDE + 2).long()[1:-1] for side in planes.shape[1:]
    )
    return torch.cat([means, first_and_last[:, rows[:, None], columns]]).flatten().numpy()


def measure_difference(actual, expected):
    """The root mean square of the difference, relative to that of `expected`."""
    return float(np.linalg.norm(actual - np.asarray(expected)) / (np.linalg.norm(expected) or 1))


def list_moved_cases(actual, expected):
    """The cases whose summaries differ by more than `TOLERANCE`, each with its difference."""
    differences = {case: measure_difference(actual[case], expected[case]) for case in actual}
    return [
        f"{case} by {difference:.2%}"
        for case, difference in differences.items()
        if not difference <= TOLERANCE  # true for NaN too
    ]


def _predict_with_instrument_errors(name):
    torch.manual_seed(0)
    method = create_method(name, **SETTINGS[name])
    train = get_training_set(TANK, all_parts=method.one_fit_for_all_parts)
    method.fit(train, eitbench.Context())
    observed = replace(train.validation.observe(slice(SAMPLE_COUNT)), seeds=range(SAMPLE_COUNT))
    answers = predict_batch(method, observed)
    if isinstance(answers, eitbench.Classes):
        return torch.as_tensor(answers.labels)
    return train.setup.to_image(answers) if answers.ndim == 2 else answers
