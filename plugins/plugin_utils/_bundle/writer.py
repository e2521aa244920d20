"""Write a bundle. The same sources always give the same bytes."""

from __future__ import annotations

import hashlib
import io
import tarfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping, Sequence

from ...module_utils._bundle import archive as bundle_archive
from ...module_utils._bundle import manifest as bundle_manifest
from ...module_utils._bundle.archive import BLOCK, CHUNK
from ...module_utils._bundle.manifest import MANIFEST, MANIFEST_SUM, BundleError, Item, Manifest
from ...module_utils._host import atomic
from .. import ROOT

SETUP = "setup.py"
# They come first, so that even a truncated bundle can say what is wrong with it.
_SETUP_FILES = {
    SETUP: "plugin_utils/_bundle/start.py",
    "setup/bundle_manifest.py": "module_utils/_bundle/manifest.py",
    "setup/bundle_archive.py": "module_utils/_bundle/archive.py",
    "setup/atomic.py": "module_utils/_host/atomic.py",
    "setup/bundle_setup.py": "plugin_utils/_bundle/setup.py",
}
_TIME = 946684800  # tar warns of files from 1970


@dataclass(frozen=True)
class Source:
    path: str  # in the bundle
    content: Path | bytes
    kind: str = "file"
    name: str = ""
    version: str = ""
    origin: str = ""
    sha256: str = ""  # if known, it saves one reading of the file
    executable: bool = False
    details: Mapping[str, Any] = field(default_factory=dict)


def write(
    path: Path,
    sources: Iterable[Source],
    *,
    targets: Sequence[Mapping[str, Any]] = (),
    images: Sequence[Mapping[str, Any]] = (),
    request: Mapping[str, Any] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Manifest:
    """Write the archive, unless `path` already is that archive, and a copy of its manifest beside it."""
    setup = [Source(name, ROOT / "plugins" / file, "setup", origin="gpuslice") for name, file in _SETUP_FILES.items()]
    ordered = [*setup, *sorted(sources, key=lambda source: source.path)]
    try:
        items = [_item(source) for source in ordered]
        text = bundle_manifest.dump(items, targets, images, request or {})
        manifest = bundle_manifest.parse(text)
        if not _is_intact(path, manifest):
            head = [Source(MANIFEST, text), Source(MANIFEST_SUM, bundle_archive.sum_line(text))]
            members = list(zip([*map(_item, head), *items], [*head, *ordered]))
            _write_archive(path, members, progress or (lambda done, total: None))
            manifest.written = True
        atomic.write(path.with_name(f"{path.name}.{MANIFEST}"), text, 0o644)
    except OSError as error:
        raise BundleError(f"The bundle {path} can't be written: {error}.") from None
    return manifest


class _Hashing(io.RawIOBase):
    """A source's content, hashed as tarfile reads it."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file, self.digest = file, hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        chunk = self._file.read(size)
        self.digest.update(chunk)
        return chunk


def _open(content: Path | bytes) -> io.BufferedIOBase:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def _item(source: Source) -> Item:
    with _open(source.content) as file:
        digest = source.sha256 or hashlib.file_digest(file, "sha256").hexdigest()
        size = file.seek(0, io.SEEK_END)
    about = (source.kind, source.name, source.version, source.origin, source.executable, source.details)
    return Item(source.path, size, digest, *about)


def _is_intact(path: Path, manifest: Manifest) -> bool:
    try:
        return bundle_archive.read_manifest(path).id == manifest.id and bool(bundle_archive.check(path))
    except BundleError:
        return False


def _write_archive(path: Path, members: Sequence[tuple[Item, Source]], progress: Callable[[int, int], None]) -> None:
    # With each item's header, long name and padding.
    total = sum(item.size + 3 * BLOCK + len(item.path) for item, _ in members)
    bundle_archive.require_space(path.parent, total + CHUNK, "Writing the bundle")
    with atomic.replacing(path, 0o644) as file:
        tar = tarfile.TarFile(mode="w", fileobj=file, format=tarfile.GNU_FORMAT, encoding="utf-8", copybufsize=CHUNK)
        for item, source in members:
            header = tarfile.TarInfo(item.path)
            header.size, header.mode, header.mtime = item.size, 0o755 if item.executable else 0o644, _TIME
            with _open(source.content) as content:
                tar.addfile(header, read := _Hashing(content))
            if (found := read.digest.hexdigest()) != item.sha256:
                where = source.content if isinstance(source.content, Path) else item.path
                raise BundleError(f"{where} has the SHA-256 {found}, not {item.sha256}. Delete it, and build again.")
            progress(min(file.tell(), total), total)
        tar.close()
