"""Imports a method's source without leaving its modules in `sys.modules`.

A method's local modules are visible only while its code is active. So two methods can each have a
`helper.py`, and importing a method again gives it new module-level state.
"""

import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from eitbench.interface.method import Method
from eitbench.io.files import get_temporary_directory, write_file
from eitbench.loading import global_state
from eitbench.loading.source import Source
from eitbench.runtime.libraries import get_module_path, is_below, list_installed_directories
from eitbench.runtime.user_code import record_user_code_execution

_built_in_code: dict[tuple[str, Path], "MethodCode"] = {}


def import_code(source: Source) -> "MethodCode":
    """Import user code anew on every call, and a built-in method once in a process."""
    if not source.is_built_in:
        record_user_code_execution()
        return MethodCode(source)
    key = source.hash, source.root
    if key not in _built_in_code:
        _built_in_code[key] = MethodCode(source)
    return _built_in_code[key]


class MethodCode:
    """One import of a method: its class, its local modules and the global settings that it set."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._files = {str(source.root / name): content for name, content in source.files.items()}
        self._installed_directories = list_installed_directories()
        self._modules: dict[str, ModuleType] = {}
        self._global_state: global_state.GlobalState = {}
        self._search_path = []
        if not source.listing.module:
            self._search_path = [self._write_package_stub(), str(source.root)]
        importlib.invalidate_caches()
        with self.activate():
            state_before = global_state.get_global_state()
            module_name = source.listing.module or f"{source.package}.{source.listing.file.stem}"
            module = importlib.import_module(module_name)
            self.cls: type[Method] = getattr(module, source.listing.class_name)
            self._global_state = global_state.get_global_changes(state_before)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make the method's modules importable and apply its global settings, within the block."""
        with global_state.reset_global_state(self._global_state), self._swap_modules():
            sys.path[:0] = self._search_path  # restored with the other global settings
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find a module as the other finders do, but compile a local one from its source.

        Cached bytecode misses an edit that keeps a file's size and falls within the same second.
        """
        for finder in sys.meta_path:
            spec = None if isinstance(finder, MethodCode) else finder.find_spec(name, path, target)
            if spec is None:
                continue
            if isinstance(spec.loader, SourceFileLoader) and self._is_local(spec.loader.path):
                spec.loader = _SourceLoader(name, spec.loader.path, self._files)
            return spec
        return None

    def _write_package_stub(self) -> str:
        """Return a directory from which the method imports as a package, in subprocesses too."""
        source = self._source
        stub = Path(source.scratch_directory or get_temporary_directory(), f"{source.package}.py")
        self._files[str(stub)] = f"__path__ = [{str(source.root)!r}]\n".encode()
        write_file(stub, self._files[str(stub)])
        return str(stub.parent)

    def _is_local(self, path: str | None) -> bool:
        return bool(
            path and (path in self._files or not is_below(path, self._installed_directories))
        )

    @contextmanager
    def _swap_modules(self) -> Iterator[None]:
        # The caller may have imported a local module of the same name, before its last edit.
        names = {self._source.package, *self._source.imported_names, *self._modules}
        caller_modules = self._pop_local_modules(names & sys.modules.keys())
        shared_names = set(sys.modules)
        sys.modules.update(self._modules)
        try:
            yield
        finally:
            self._modules = self._pop_local_modules(sys.modules.keys() - shared_names)
            sys.modules.update(caller_modules)

    def _pop_local_modules(self, names: set[str]) -> dict[str, ModuleType]:
        """Remove the local top-level modules among `names` from `sys.modules`, with submodules."""
        packages = {
            name
            for name in names - {"__main__"}
            if "." not in name
            and (name == self._source.package or self._is_local(get_module_path(sys.modules[name])))
        }
        members = [name for name in sys.modules if name.partition(".")[0] in packages]
        return {name: sys.modules.pop(name) for name in members}


class _SourceLoader(SourceFileLoader):
    """Compiles one of a method's `files` as it was hashed, and any other file as it is on disk."""

    def __init__(self, name: str, path: str, files: dict[str, bytes]) -> None:
        super().__init__(name, path)
        self._content = files[path] if path in files else Path(path).read_bytes()

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._content, self.path)
