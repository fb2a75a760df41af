"""Executes a user's phantom function or mask function.

Such a function may depend on files or on other state that no hash covers, so this module keeps
nothing between uses: each `load_function` executes the source again. The exception is a task from
`attach_function_caches`, whose functions stay loaded for the lifetime of that task object.
"""

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator

from eitbench.errors import UsageError, summarise_error
from eitbench.runtime.libraries import (
    find_imported_names,
    get_module_path,
    is_below,
    list_installed_directories,
)
from eitbench.runtime.user_code import record_user_code_execution
from eitbench.tasks.specs import Mask, Phantoms, Task
from eitbench.tasks.user_data import FunctionCache, UserData

SpecT = TypeVar("SpecT", Mask, Phantoms)


class UserFunction:
    """A user's `function(rng, argument)`, in a new module of its own."""

    def __init__(self, user_data: UserData) -> None:
        self._label = user_data.label
        self._is_checked = False
        with self._translate_errors():
            _check_imports(user_data)
            self._function = getattr(_execute_module(user_data), user_data.function or "")

    def __call__(self, rng: Generator, argument: Any) -> np.ndarray:
        """Call the function. The first call runs twice, to check that `rng` determines the result.

        Raises:
            UsageError: The function raises an exception, or has another source of randomness.
        """
        with self._translate_errors():
            if self._is_checked:
                return np.asarray(self._function(rng, argument))
            expected = np.array(self._function(deepcopy(rng), deepcopy(argument)))
            actual = np.asarray(self._function(rng, argument))
            if not np.array_equal(actual, expected, equal_nan=actual.dtype.kind in "fc"):
                raise UsageError(
                    f"{self._label} returned two different results for equal arguments: "
                    "it must take all its randomness from `rng`, and keep no state between calls"
                )
            self._is_checked = True
            return actual

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise UsageError(f"{self._label} failed: {summarise_error(error)}") from error


def load_function(user_data: UserData) -> Callable[[Generator, Any], np.ndarray]:
    """Execute the user's source and return its function, unless `user_data` has it cached."""
    cache = user_data.content.function_cache or FunctionCache()
    if cache.function is None:
        cache.function = UserFunction(user_data)
    return cache.function


def attach_function_caches(task: Task) -> Task:
    """Return an equal task that executes the source of each user function only once.

    A training set or a stream uses this, so that slow module-level code does not run for each
    batch.
    """
    if not task.has_user_functions:
        return task
    dataset = task.dataset.replace_fields(
        phantoms=_attach_cache(task.dataset.phantoms),
        test_phantoms=task.dataset.test_phantoms and _attach_cache(task.dataset.test_phantoms),
    )
    return task.replace_fields(dataset=dataset, mask=_attach_cache(task.mask))


def _attach_cache(spec: SpecT) -> SpecT:
    if not (spec.own and spec.own.function and spec.own.has_content):
        return spec
    content = replace(spec.own.content, function_cache=FunctionCache())
    return spec.replace_fields(own=spec.own.with_content(content))


def _execute_module(user_data: UserData) -> ModuleType:
    record_user_code_execution()
    module = ModuleType(f"eitbench_task_{user_data.sha256}")
    module.__file__ = user_data.content.file
    sys.modules[module.__name__] = module  # `dataclasses` looks up a class's module there
    exec(compile(user_data.content.code, user_data.content.file, "exec"), vars(module))
    return module


def _check_imports(user_data: UserData) -> None:
    """Refuse imports of local modules: workers would lack them, and `sys.modules` keeps them."""
    imported_names = find_imported_names(ast.parse(user_data.content.code))
    for name in sorted(imported_names - sys.stdlib_module_names):
        # A stand-in for the module gives its path without importing it.
        path = get_module_path(SimpleNamespace(__spec__=find_spec(name)))
        if path and not is_below(path, list_installed_directories()):
            raise UsageError(
                f"{user_data.content.file} imports {path}, which is not an installed library. "
                "Only the function's own file is sent to workers: move the code into that file"
            )
