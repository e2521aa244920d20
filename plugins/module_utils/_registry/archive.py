"""Unpack what `docker save` or an OCI tool wrote into a layout."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import lzma
import os
import posixpath
import re
import shutil
import subprocess
import tarfile
import zlib
from pathlib import Path
from typing import IO, Any, Iterator

from . import image_layers
from .image_layers import DOCKER_MANIFEST, LAYER_TYPES, Document
from .layout import Layout, read_json

MAX_MEMBERS = 100_000
RESERVE_BYTES = 256 << 20  # other people's jobs write to the same disk
_CHUNK = 1 << 20
_ZSTD, _GZIP = b"\x28\xb5\x2f\xfd", b"\x1f\x8b"
_NO_IMAGE = "it lists no image in index.json or manifest.json. Use `docker save`, not `export`"


def checksum(path: str | Path) -> str:
    with open(path, "rb") as file:
        return _digest(file)


def can_read(archive: Path) -> bool:
    return not _starts_with(archive, _ZSTD) or bool(shutil.which("zstd"))


def unpacked_size(archive: Path) -> int:
    """In bytes. Raises ValueError for all that is wrong with an archive but for the content of its files."""
    with _as_value_error(), _opened(archive) as tar:
        sizes = {name: member.size for member, name, target in _members(tar)}
    if not {"index.json", "manifest.json"} & set(sizes):
        raise ValueError(_NO_IMAGE)
    return sum(sizes.values())


def unpack(archive: Path, folder: Path) -> tuple[Layout, dict[str, Document]]:
    """The layout that `folder` then is, and its images by name. Raises ValueError for a bad archive."""
    with _as_value_error():
        _extract(archive, folder)
        layout = Layout(folder, has_bare_tags=True)
        # Docker 25 leaves the index empty for an image that is saved by its id.
        if (folder / "index.json").is_file() and layout.entries():
            images = layout.images()
        elif (folder / "manifest.json").is_file():
            images = _from_docker(layout)
        else:
            raise ValueError(_NO_IMAGE)
    # Some tools spell out what the user saved as app:1, and some don't.
    return layout, {re.sub(r"^docker\.io/library/", "", name): image for name, image in images.items()}


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise ValueError(f"it is no tar archive, or is damaged or cut short ({error}). Copy it again") from None


def _members(tar: tarfile.TarFile) -> Iterator[tuple[tarfile.TarInfo, str, str]]:
    """Each with its path and, for a link, its target's."""
    for count, member in enumerate(tar):
        if count >= MAX_MEMBERS:
            raise ValueError(f"it has more than {MAX_MEMBERS} members")
        name, target = _inside(member.name, member.name), ""
        if member.issym() or member.islnk():
            start = posixpath.dirname(name) if member.issym() else ""
            target = _inside(posixpath.join(start, member.linkname), member.name)
        elif not (member.isfile() or member.isdir()):
            raise ValueError(f"its member {member.name!r} is a device or a pipe")
        yield member, name, target


def _extract(archive: Path, folder: Path) -> None:
    """Makes no symbolic link, so nothing can be written or read through one."""
    links = {}
    with _opened(archive) as tar:
        for member, name, target in _members(tar):
            if target:
                links[name] = target
            elif member.isfile():
                _need_room(folder, member.size)
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with open(folder / name, "wb") as file:
                    shutil.copyfileobj(tar.extractfile(member), file, _CHUNK)  # type: ignore[arg-type]
    for name, target in links.items():
        if (folder / target).is_file() and not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(folder / target, folder / name)


def _inside(path: str, member: str) -> str:
    normal = posixpath.normpath(path)
    if normal.startswith("/") or normal.split("/")[0] == "..":
        raise ValueError(f"its member {member!r} leads out of the archive's folder. Save the image again")
    return normal


def _need_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if size + RESERVE_BYTES > free:
        raise ValueError(
            f"its next {size >> 20} MiB do not fit in {folder}, which has {free >> 20} MiB free and keeps "
            f"{RESERVE_BYTES >> 20}. Make room there for the unpacked archive"
        )


def _starts_with(path: Path, magic: bytes) -> bool:
    with open(path, "rb") as file:
        return file.read(len(magic)) == magic


@contextlib.contextmanager
def _opened(archive: Path) -> Iterator[tarfile.TarFile]:
    if not can_read(archive):
        raise ValueError("it is compressed with zstd, which this host lacks. Install the package zstd")
    if not _starts_with(archive, _ZSTD):
        # Not as a stream, which stops after the first part of what pigz or pbzip2 may write.
        with tarfile.open(archive) as tar:
            yield tar
        return
    with subprocess.Popen(["zstd", "-dcq", "--", archive], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as zstd:
        try:
            with tarfile.open(fileobj=zstd.stdout, mode="r|", bufsize=_CHUNK) as tar:
                yield tar
        finally:
            zstd.kill()


def _from_docker(layout: Layout) -> dict[str, Document]:
    """The format of Docker before 25."""
    images: dict[str, Document] = {}
    stored = {}
    saved: Any = read_json(layout.folder / "manifest.json")
    for image in saved:
        config = layout.folder / _inside(image["Config"], image["Config"])
        diff_ids = read_json(config)["rootfs"]["diff_ids"]
        if len(diff_ids) != len(image["Layers"]):
            raise ValueError(
                f"its image {config.name} has {len(diff_ids)} layers, and {len(image['Layers'])} are saved"
            )
        for name, diff_id in zip(image["Layers"], diff_ids):
            if diff_id not in stored:
                stored[diff_id] = _store_layer(layout, _inside(name, name), diff_id)
        manifest = {
            "schemaVersion": 2,
            "mediaType": DOCKER_MANIFEST,
            "config": {
                "mediaType": "application/vnd.docker.container.image.v1+json",
                **layout.put_blob(config.read_bytes()),
            },
            "layers": [stored[diff_id] for diff_id in diff_ids],
        }
        description = {"mediaType": DOCKER_MANIFEST, **layout.put_blob(image_layers.encode(manifest))}
        for name in image.get("RepoTags") or [""]:
            if images.setdefault(name, description) != description:
                raise ValueError("it holds several images without a name of their own. Save them by name, not by id")
    return images


def _store_layer(layout: Layout, name: str, diff_id: str) -> Document:
    saved, packed = layout.folder / name, layout.folder / ".layer"
    if not saved.is_file():
        raise ValueError(f"it lacks the layer {name}")
    is_packed = _starts_with(saved, _GZIP)
    with gzip.open(saved) if is_packed else open(saved, "rb") as content:
        if f"sha256:{_digest(content)}" != diff_id:  # type: ignore[arg-type]
            raise ValueError(f"its layer {name} is damaged. Copy or save it again")
    if is_packed:
        packed = saved
    else:
        _need_room(layout.folder, saved.stat().st_size)
        # No name and no time in the header: the same layer must get the same digest each time.
        with open(saved, "rb") as plain, open(packed, "wb") as file, gzip.GzipFile("", "wb", 3, file, 0) as out:
            shutil.copyfileobj(plain, out, _CHUNK)
        saved.unlink()
    digest, size = f"sha256:{checksum(packed)}", packed.stat().st_size
    layout.path(digest).parent.mkdir(parents=True, exist_ok=True)
    packed.replace(layout.path(digest))
    return {"mediaType": LAYER_TYPES[DOCKER_MANIFEST], "digest": digest, "size": size}


def _digest(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := file.read(_CHUNK):
        digest.update(chunk)
    return digest.hexdigest()
