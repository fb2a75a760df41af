"""Creates a method's source from a class that exists only in memory, as in a notebook.

The source is one module that unpickles the class, with all local code and data that it refers to.
"""

import inspect
import sys
from copy import deepcopy
from io import BytesIO
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from eitbench.errors import UsageError, get_first_line
from eitbench.interface.method import Completer, Method, Reconstructor
from eitbench.io.files import compute_digest, get_temporary_directory
from eitbench.loading.discovery import Listing, check_name, is_valid_version
from eitbench.loading.source import MAX_SOURCE_BYTES, Source
from eitbench.runtime.libraries import get_module_path, is_below, list_installed_directories

MODULE_FILE, CLASS_NAME = Path("in_memory.py"), "TheMethod"
# The imports never run. They make the loader hide the caller's copies of these modules, so that
# the fitted state is pickled by value too.
MODULE_TEMPLATE = """import pickle

if False:
{imports}

{class_name} = pickle.loads({content!r})
"""


def make_source(method: type[Method] | Method) -> Source:
    """Return a snapshot of a class or an instance. Later changes to `method` do not affect it."""
    cls = method if isinstance(method, type) else _make_class_from_instance(method)
    check_method_class(cls)
    if not isinstance(getattr(cls, "name", None), str):
        raise UsageError(f'{cls.__name__} needs a `name = "..."`')
    check_name(cls.name)
    try:
        content, local_modules = _ByValuePickler().dump_class(cls)
    except Exception as error:
        raise UsageError(
            f"{cls.name} refers to an object that cannot be pickled ({get_first_line(error)}): "
            "create that object in `fit`, or put the method in a file"
        ) from None
    if len(content) > MAX_SOURCE_BYTES:
        raise UsageError(
            f"{cls.name} refers to {len(content) / 1e6:.0f} MB of data, but is limited to "
            f"{MAX_SOURCE_BYTES / 1e6:.0f} MB: load the data in `fit`"
        )
    listing = Listing(
        name=cls.name,
        kind=cls.kind,
        summary=inspect.cleandoc(cls.__doc__ or "").partition("\n")[0],
        variants=tuple(cls.variants),
        class_name=CLASS_NAME,
        file=MODULE_FILE,
        version=cls.version if is_valid_version(cls.version) else 1,
    )
    imports = "\n".join(f"    import {name}" for name in ["eitbench", *local_modules])
    text = MODULE_TEMPLATE.format(imports=imports, class_name=CLASS_NAME, content=content)
    files = {MODULE_FILE.name: text.encode()}
    source = Source(listing, Path(), files, pickle_hash=compute_digest(content))
    return source.materialise(get_temporary_directory())


def check_method_class(cls: type) -> None:
    """Raise a UsageError unless `cls` is a reconstructor or a completer."""
    if not issubclass(cls, Reconstructor | Completer):
        raise UsageError(f"{cls.__name__} must extend eitbench.Reconstructor or Completer")


def _make_class_from_instance(instance: Method) -> type[Method]:
    """Return a subclass whose instances each start as a copy of `instance`."""
    state = dict(vars(instance))

    def __init__(self: Method) -> None:
        vars(self).update(deepcopy(state))

    cls = type(instance)
    attributes = {"__init__": __init__, "__doc__": cls.__doc__, "settings": instance.settings}
    return type(cls.__name__, (cls,), attributes | {"__module__": "__main__"})


class _ByValuePickler(cloudpickle.Pickler):
    """Pickles all local code by value, so that it unpickles as a copy even in this process."""

    def __init__(self) -> None:
        self._buffer = BytesIO()
        super().__init__(self._buffer, protocol=5)
        self._seen_packages = {"eitbench", "__main__"}
        self._local_names: list[str] = []
        self._registered_modules: list[ModuleType] = []
        self._installed_directories = list_installed_directories()

    def dump_class(self, cls: type) -> tuple[bytes, list[str]]:
        """Return the pickle, and the names of the local top-level modules that it contains."""
        try:
            self.dump(cls)
        finally:
            for module in self._registered_modules:
                cloudpickle.unregister_pickle_by_value(module)
        return self._buffer.getvalue(), self._local_names

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, ModuleType):
            self._register_if_local(obj.__name__)
        elif isinstance(obj, type | FunctionType):
            self._register_if_local(obj.__module__ or "")
        reduced = super().reducer_override(obj)
        if not isinstance(obj, type) or reduced is NotImplemented:
            return reduced
        # With cloudpickle's tracking id, unpickling would overwrite the caller's own class.
        tracking_id = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS.get(obj)
        constructor, arguments, *state = reduced
        arguments = tuple(None if argument is tracking_id else argument for argument in arguments)
        return constructor, arguments, *state

    def _register_if_local(self, module_name: str) -> None:
        package = module_name.partition(".")[0]
        if package in self._seen_packages:
            return
        self._seen_packages.add(package)
        path = get_module_path(sys.modules.get(package))
        if not path or is_below(path, self._installed_directories) or not package.isidentifier():
            return
        self._local_names.append(package)
        if package not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[package])
            self._registered_modules.append(sys.modules[package])
