"""Writes the site into a directory that may also hold the user's files.

A manifest in the directory lists the files that earlier builds wrote. No other file is ever
replaced or deleted: if the site needs its path, the build fails before it writes anything.
"""

import json
import re
from io import BytesIO
from pathlib import Path

from PIL import Image

from eitbench.errors import UsageError, format_name_list
from eitbench.io.files import compute_digest, write_file

MANIFEST_NAME = ".eitbench-site.json"
MANIFEST_FORMAT = 1
FRONT_PAGE = "index.html"

# Releases before the manifest marked each page with this tag, within its first bytes.
GENERATOR_TAG, GENERATOR_TAG_END = b'<meta name="generator" content="eitbench">', 200
_LEGACY_FILE = re.compile(
    r"all\.(csv|json)|assets/(icon\.svg|style\.css|tables\.js)|pictures/[0-9a-f]{20}\.png"
    r"|manual/(disks-noise5|heads|heads-noise5|measurements|reconstructions)\.png"
)
_LEGACY_DOWNLOAD = re.compile(r"(?P<page>.+?)(--completers|--table-\d+)?\.(csv|json|tex)")


class SiteDirectory:
    """Collects the files of one build in memory, and then writes them to `path` together.

    Files are named by their POSIX paths relative to `path`, which are also their URLs.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files: dict[str, bytes | Image.Image] = {}

    def add_file(self, url: str, content: bytes) -> None:
        """Add a file that `write_files` will write at the relative `url`."""
        self._files[url] = content

    def add_image(self, image: Image.Image) -> str:
        """Add a PNG and return its URL, a hash of its pixels. An existing file is not rewritten."""
        content = image.size, image.tobytes(), image.palette and image.palette.tobytes()
        url = f"pictures/{compute_digest(*content)}.png"
        self._files[url] = image
        return url

    def write_files(self) -> None:
        """Write the files that changed, and delete those of earlier builds that are now unused.

        Raises:
            UsageError: If that would replace a file that no build wrote. Nothing is then changed.
        """
        # Listed before the manifest is read, since a concurrent build writes in the other order.
        existing = {url for url in self._files if (self.path / url).exists()}
        owned = self._read_manifest()
        if conflicts := sorted(existing - owned):
            listed = format_name_list(conflicts)
            raise UsageError(
                f"cannot write the site to {self.path}: it would replace {listed}, which eitbench "
                "did not create. Choose another directory, or move the files"
            )
        # The manifest comes first, so that it covers the files of an interrupted build.
        self._write_manifest(owned | self._files.keys())
        for url, content in self._files.items():
            if isinstance(content, bytes):
                _write_if_changed(self.path / url, content)
            elif url not in existing:
                write_file(self.path / url, _encode_png(content))
        stale = owned - self._files.keys()
        for url in stale:
            if (self.path / url).resolve().is_relative_to(self.path.resolve()):
                (self.path / url).unlink(missing_ok=True)
        self._write_manifest(self._read_manifest() - stale)

    def _read_manifest(self) -> set[str]:
        path = self.path / MANIFEST_NAME
        if not path.exists():
            return _find_legacy_files(self.path)
        try:
            match json.loads(path.read_bytes()):
                case {"format": version, "files": list(urls)} if version == MANIFEST_FORMAT:
                    return set(map(str, urls))
        except ValueError:
            pass
        raise UsageError(
            f"{path}: expected a site manifest of format {MANIFEST_FORMAT}. Choose another "
            "directory, or delete the site in this one"
        )

    def _write_manifest(self, urls: set[str]) -> None:
        manifest = {"format": MANIFEST_FORMAT, "files": sorted(urls)}
        _write_if_changed(self.path / MANIFEST_NAME, json.dumps(manifest, indent=0).encode())


def _write_if_changed(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        write_file(path, content)


def _encode_png(image: Image.Image) -> bytes:
    file = BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def _find_legacy_files(directory: Path) -> set[str]:
    """Return the files of a site without a manifest, if its front page shows that there is one."""
    if not _is_generated_page(directory / FRONT_PAGE):
        return set()
    paths = [*directory.glob("*"), *directory.glob("*/*")]
    urls = {path.relative_to(directory).as_posix() for path in paths}
    pages = {url for url in urls if url.endswith(".html") and _is_generated_page(directory / url)}
    downloads = {
        url
        for url in urls
        if url.startswith(("tasks/", "suites/"))
        if (match := _LEGACY_DOWNLOAD.fullmatch(url)) and f"{match['page']}.html" in pages
    }
    return pages | downloads | set(filter(_LEGACY_FILE.fullmatch, urls))


def _is_generated_page(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return GENERATOR_TAG in file.read(GENERATOR_TAG_END)
