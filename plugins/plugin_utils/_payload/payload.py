"""Pack what the controller ships: a release for each kind of host, and the layer of our image.

The same content always gives the same name and the same bytes, so a re-run finds nothing to send.
"""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import importlib.metadata
import io
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterable, Mapping

from gpuslice import __version__, native

from ...module_utils._host import atomic
from ...module_utils._host.state import MODULE_LIST, modules_digest
from .. import SOURCE
from . import requirements

with contextlib.suppress(ImportError):  # `ansible-test sanity` imports this file without it
    from packaging.requirements import Requirement


HOST_PACKAGES = ("nvidia-ml-py", "tomli")
IMAGE_PACKAGES = ("grpclib", "protobuf", "kubernetes")
IMAGE_FOLDER = "opt/gpuslice/python"
DEFAULT_BASE_IMAGE = "docker.io/library/python:3.12-slim"
# They differ with the controller's Python and processor, and a release's name must not.
_OF_THIS_INSTALL = ("RECORD", "INSTALLER", "REQUESTED", "WHEEL", "direct_url.json", "top_level.txt")

LAUNCHER = """#!{python} -I
import os
import sys

release = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
sys.path.insert(0, os.path.join(release, "python"))

from gpuslice.cli import main

sys.exit(main())
"""


@dataclass(frozen=True)
class Release:
    name: str
    archive: Path
    checksums: dict[str, str]  # of the programs, by their path in the release, and of the folder `python`


def release(architecture: str, python: str) -> Release:
    """All that a GPU host runs, in one folder named for its content."""
    programs = {"bin/gpuslice": LAUNCHER.format(python=python).encode()}
    for name, program in native.PROGRAMS.items():
        programs[f"{program.folder}/{name}"] = native.build(name, architecture).read_bytes()
    modules = {**_own_files(), **_package_files(_with_dependencies(HOST_PACKAGES))}
    modules = {f"python/{path}": data for path, data in sorted(modules.items()) if "/kube/" not in path}
    files = {**programs, **modules, MODULE_LIST: "\n".join(modules).encode()}
    name = _name(files)
    archive = _archive(f"release-{name}", lambda: {f"{name}/{path}": data for path, data in files.items()})
    checksums = {path: hashlib.sha256(data).hexdigest() for path, data in programs.items()}
    return Release(name, archive, {**checksums, "python": modules_digest(modules.values())})


def image_tag(base_image: str) -> str:
    # Versions stand in for the packages' files, which take a second to read.
    versions = {package.name: package.version.encode() for package in _with_dependencies(IMAGE_PACKAGES)}
    return _name({**_own_files(), **versions, "base image": base_image.encode()})


def image_layer(base_image: str) -> Path:
    """The one layer that turns `base_image` into our image, on any architecture."""

    def files() -> dict[str, bytes]:
        modules = {**_own_files(), **_package_files(_with_dependencies(IMAGE_PACKAGES))}
        return {f"{IMAGE_FOLDER}/{path}": data for path, data in modules.items()}

    return _archive(f"layer-{image_tag(base_image)}", files)


def _own_files() -> dict[str, bytes]:
    return {str(path.relative_to(SOURCE)): path.read_bytes() for path in (SOURCE / "gpuslice").rglob("*.py")}


def _with_dependencies(names: Iterable[str]) -> list[importlib.metadata.Distribution]:
    found: dict[str, importlib.metadata.Distribution] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        try:
            package = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:
            raise native.BuildError(f"The controller lacks the Python package {name}. {requirements.FIX}") from None
        if package.name not in found:
            found[package.name] = package
            for requirement in map(Requirement, package.requires or ()):
                if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
                    waiting.append(requirement.name)
    return list(found.values())


def _package_files(packages: Iterable[importlib.metadata.Distribution]) -> dict[str, bytes]:
    """The pure Python of `packages`, with their licences. Each falls back on it where its compiled parts are gone."""
    files = {}
    for package in packages:
        if package.files is None:
            raise native.BuildError(f"{package.name} was installed without a list of its files. Install it with pip.")
        for path in package.files:
            local = path.parts[0] == ".." or path.name in _OF_THIS_INSTALL
            if not local and path.suffix not in (".so", ".pyc", ".pyi"):
                files[str(path)] = path.read_binary()
    return files


def _name(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for path in sorted(files):
        digest.update(path.encode() + hashlib.sha256(files[path]).digest())
    return f"{__version__}-{digest.hexdigest()[:12]}"


def _archive(name: str, read_files: Callable[[], Mapping[str, bytes]]) -> Path:
    path = native.cache_folder() / "archives" / f"{name}.tar.gz"
    if path.exists():
        return path
    files = read_files()
    folders = {str(parent) for file in files for parent in Path(file).parents} - {"."}
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for member in sorted({*folders, *files}):
            data = files.get(member, b"")
            entry = tarfile.TarInfo(member)
            entry.type = tarfile.DIRTYPE if member in folders else tarfile.REGTYPE
            entry.mode = 0o755 if member in folders or data.startswith((b"#!", b"\x7fELF")) else 0o644
            entry.size, entry.uname, entry.gname = len(data), "root", "root"
            tar.addfile(entry, io.BytesIO(data))
    path.parent.mkdir(parents=True, exist_ok=True)
    atomic.write(path, gzip.compress(content.getvalue(), compresslevel=6, mtime=0), contended=True)
    return path
