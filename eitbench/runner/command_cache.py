"""One command's view of the cache, which keeps apart all that user code may have influenced.

- An output of built-in code alone goes into the shared cache.
- An output that depends on user code is private to the command. Fits and checkpoints are also
  linked into the shared cache, where only a command with `reuse` reads them.
- An output of built-in code that a process computes after it has executed user code is private to
  the command and to that process.

A command deletes its private outputs when it completes. Those of an interrupted command remain,
and repeating the command resumes from them.
"""

import atexit
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from eitbench.io.files import compute_digest, create_writable_directory
from eitbench.runner.planning.graph import TRANSIENT_KINDS, Step, list_upstream_steps
from eitbench.runner.steps.cache import Cache
from eitbench.runner.steps.events import Output
from eitbench.runtime.user_code import has_executed_user_code

REUSABLE_KINDS = "fit", "checkpoint"
_PROCESS_ID = uuid.uuid4().hex


class CommandCache(Cache):
    """The cache as the command that works towards `goals` reads and writes it.

    Attributes:
        reuse: Whether earlier fits that depend on user code are read.
        in_process: Whether the steps run in this process.
    """

    def __init__(self, workspace: Path, goals: list[Step], reuse: bool, in_process: bool) -> None:
        super().__init__(workspace)
        self.reuse, self.in_process = reuse, in_process
        user_steps = [step for step in list_upstream_steps(goals) if step.depends_on_user_code]
        self._user_keys = {key for step in user_steps for key in (step.key, step.checkpoint_key)}
        self._command_id = compute_digest(sorted(goal.key for goal in goals))
        if self._get_lock_path().exists():
            with self._acquire_lock():  # so that a running command's outputs are not read
                pass

    @property
    def is_resuming(self) -> bool:
        """Whether an interrupted run of the same command has left private outputs."""
        owner_ids = [self._command_id, *([self._tainted_id] if self._is_tainted else [])]
        return any(any(_list_outputs(self.directory, owner_id)) for owner_id in owner_ids)

    def is_shared(self, key: str) -> bool:
        """Return whether the output of `key`, computed now, is valid for every later command."""
        return key not in self._user_keys and not self._is_tainted

    @contextmanager
    def open_command(self) -> Iterator[None]:
        """Execute the command in this block. Its private outputs outlast only an exception."""
        if not self._user_keys and not has_executed_user_code():
            yield
            return
        create_writable_directory(self._get_lock_path().parent)
        with self._acquire_lock():
            yield
            _delete_outputs(self.directory, self._command_id)
            _delete_outputs(self.directory, self._tainted_id)
        with suppress(OSError):
            self._get_lock_path().unlink()

    def write(self, key: str, output: Output) -> None:
        """Store `output` in the shared cache, or privately."""
        if self.is_shared(key):
            return super().write(key, output)
        kind = key.partition("/")[0]
        if key in self._user_keys:
            super().write(_get_private_key(self._command_id, key), output)
            if kind in REUSABLE_KINDS:
                self.link(key, key)
        else:
            super().write(_get_private_key(self._tainted_id, key), output)
            if kind not in TRANSIENT_KINDS:
                _register_cleanup(self.directory)
                self.link(key, _get_private_key(_PROCESS_ID, key))

    def discard(self, key: str) -> None:
        """Delete an output wherever it is stored."""
        super().discard(key)
        for owner_id in self._command_id, self._tainted_id, _PROCESS_ID:
            super().discard(_get_private_key(owner_id, key))

    @property
    def _is_tainted(self) -> bool:
        """Whether user code may have patched the process in which the steps run."""
        return self.in_process and (bool(self._user_keys) or has_executed_user_code())

    @property
    def _tainted_id(self) -> str:
        """The owner of the command's built-in outputs, which an untainted repeat must not read."""
        return f"{self._command_id}-tainted"

    def _find_file(self, key: str) -> Path:
        if key in self._user_keys:
            keys = [_get_private_key(self._command_id, key), *([key] if self.reuse else [])]
        elif self._is_tainted:
            keys = [
                _get_private_key(self._tainted_id, key),
                key,
                _get_private_key(_PROCESS_ID, key),
            ]
        else:
            keys = [key]
        paths = [self._get_path(candidate) for candidate in keys]
        return next(filter(Path.exists, paths), paths[0])

    def _get_lock_path(self) -> Path:
        return self.directory / "private" / f"{self._command_id}.lock"

    @contextmanager
    def _acquire_lock(self) -> Iterator[None]:
        """Lock the private outputs, or start new ones if the same command is already running."""
        lock = FileLock(self._get_lock_path())
        try:
            lock.acquire(blocking=False)
        except Timeout:
            self._command_id = uuid.uuid4().hex
        try:
            yield
        finally:
            lock.release()


def _get_private_key(owner_id: str, key: str) -> str:
    return f"private/{owner_id}.{key.replace('/', '.')}"


def _list_outputs(cache_directory: Path, owner_id: str) -> Iterator[Path]:
    return cache_directory.glob(f"private/{owner_id}.*.zip")


def _delete_outputs(cache_directory: Path, owner_id: str) -> None:
    for path in _list_outputs(cache_directory, owner_id):
        with suppress(OSError):
            path.unlink()


@cache
def _register_cleanup(cache_directory: Path) -> None:
    atexit.register(_delete_outputs, cache_directory, _PROCESS_ID)
