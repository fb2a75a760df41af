"""Stores step outputs on disk, each as a zip file whose checksums reveal corruption."""

import json
import time
import uuid
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from eitbench.io.files import open_for_atomic_write, write_file
from eitbench.runner.steps.events import Output

KINDS = "data", "observe", "fit", "checkpoint", "predict", "score", "result", "private"
SECONDS_PER_DAY = 86_400
MIN_PARTIAL_AGE_SECONDS = 3600  # a younger partial file may belong to a running command


class CacheMiss(Exception):
    """The output under this key is missing or corrupt, and must be computed again."""


class Cache:
    """A workspace's step outputs, by keys of the form `<kind>/<hash>`."""

    def __init__(self, workspace: Path) -> None:
        self.directory = workspace / "cache"

    def __contains__(self, key: str) -> bool:
        return self._find_file(key).exists()

    def write(self, key: str, output: Output) -> None:
        """Store `output` atomically."""
        with (
            open_for_atomic_write(self._get_path(key)) as file,
            zipfile.ZipFile(file, "w") as archive,
        ):
            archive.writestr("report", json.dumps(output.report))
            archive.writestr("payload", output.payload)

    def link(self, key: str, other_key: str) -> None:
        """Store the present output of `key` under `other_key` too, sharing its disk space."""
        source, target = self._find_file(key), self._get_path(other_key)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.hardlink_to(source)
            partial.replace(target)
        except FileNotFoundError as error:
            raise CacheMiss(key) from error
        except OSError:  # the file system has no hard links
            write_file(target, source.read_bytes())
        finally:
            partial.unlink(missing_ok=True)  # renaming a link onto the same file does nothing

    def read_report(self, key: str) -> dict[str, Any]:
        """Read an output's report, or raise CacheMiss."""
        return dict(json.loads(self._read_member(key, "report")))

    def read_payload(self, key: str) -> bytes:
        """Read an output's payload, or raise CacheMiss."""
        return self._read_member(key, "payload")

    def discard(self, key: str) -> None:
        """Delete an output if it exists."""
        with suppress(OSError):
            self._get_path(key).unlink()

    def measure_usage(self) -> Counter[str]:
        """Return the bytes in use by kind. A file with several links counts once."""
        sizes: Counter[str] = Counter()
        counted_inodes = set()
        for path in sorted(self.directory.glob("*/*")):
            with suppress(FileNotFoundError):  # a running command has just deleted it
                status = path.stat()
                if status.st_nlink == 1 or status.st_ino not in counted_inodes:
                    counted_inodes.add(status.st_ino)
                    sizes[path.parent.name] += status.st_size
        return sizes

    def prune(self, kind: str = "*", older_than_days: float = 0) -> int:
        """Delete outputs and return the bytes freed. A running command recomputes what it needs."""
        freed_bytes = 0
        for path in self.directory.glob(f"{kind}/*"):
            min_age_seconds = older_than_days * SECONDS_PER_DAY
            if path.suffix == ".partial":
                min_age_seconds = max(min_age_seconds, MIN_PARTIAL_AGE_SECONDS)
            with suppress(FileNotFoundError):
                status = path.stat()
                if time.time() - status.st_mtime >= min_age_seconds:
                    path.unlink()
                    freed_bytes += status.st_size if status.st_nlink == 1 else 0
        return freed_bytes

    def _get_path(self, key: str) -> Path:
        return self.directory / f"{key}.zip"

    def _find_file(self, key: str) -> Path:
        """Return the file from which `key` is read."""
        return self._get_path(key)

    def _read_member(self, key: str, member: str) -> bytes:
        try:
            with zipfile.ZipFile(self._find_file(key)) as archive:
                return archive.read(member)
        except Exception as error:  # the type depends on which byte is corrupt
            self.discard(key)
            raise CacheMiss(key) from error
