"""What the offline controller gets: the toolkit, its compiled programs, its collections and its wheels."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import json
import platform
import re
import sys
import tempfile
from dataclasses import asdict, dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence
from urllib.parse import unquote, urlsplit

import yaml

from gpuslice import __version__, native

from ....module_utils._host import atomic
from ... import ROOT
from ..writer import Source
from .downloads import Access, Download, Downloader
from .programs import BuildError, attempt, public

with contextlib.suppress(ImportError):  # `ansible-test sanity` imports this file without it
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

TOOLKIT = "controller/toolkit"
# The programs come compiled, and of Ansible's collections only those in use.
_NOT_NEEDED = ("ziglang", "ansible")


@dataclass(frozen=True)
class Controller:
    python: str = f"{sys.version_info.major}.{sys.version_info.minor}"
    architecture: str = platform.machine()
    glibc: str = "2.28"

    def __str__(self) -> str:
        return f"Python {self.python} on {self.architecture} with glibc {self.glibc}"


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    url: str
    sha256: str


def toolkit(architectures: Iterable[str]) -> Iterator[Source]:
    patterns = _project()["tool"]["gpuslice"]
    files = {path.relative_to(ROOT) for pattern in patterns["shipped"] for path in ROOT.glob(pattern) if path.is_file()}
    for file in sorted({*map(str, files), "galaxy.yml"}):
        if not any(fnmatch(file, pattern) for pattern in patterns["left-out"]):
            # Read now: an edit during a long build would otherwise fail it at its end.
            data = _galaxy_file() if file == "galaxy.yml" else (ROOT / file).read_bytes()
            about = ("toolkit", "gpuslice", __version__, "gpuslice")
            yield Source(f"{TOOLKIT}/{file}", data, *about, executable=data.startswith(b"#!"))
    for architecture in sorted(set(architectures)):
        for name in native.PROGRAMS:
            program = native.build(name, architecture)
            path = f"{TOOLKIT}/native/prebuilt/{program.parent.name}/{name}"
            about = ("program", name, __version__, "gpuslice")
            yield Source(path, program, *about, executable=True, details={"architecture": architecture})


def collections(search_paths: Sequence[str]) -> Iterator[Source]:
    """The collections that this run uses, as they are installed."""
    waiting = list(yaml.safe_load(_galaxy_file())["dependencies"])
    for name in waiting:
        relative = Path("ansible_collections", *name.split("."))
        places = (Path(base, relative) for base in (*search_paths, *sys.path))
        folder = next((place for place in places if (place / "MANIFEST.json").exists()), None)
        if folder is None:
            raise BuildError(f"This machine lacks the collection {name}. Run: ansible-galaxy collection install {name}")
        about = _about(folder)
        waiting += [needed for needed in about["dependencies"] if needed not in waiting]
        for file in sorted(folder.rglob("*")):
            inner = file.relative_to(folder)
            if file.is_file() and "__pycache__" not in inner.parts and inner.parts[0] not in ("tests", "docs"):
                path = f"controller/collections/{relative}/{inner}"
                yield Source(path, file, "collection", name, about["version"], about.get("repository") or name)


def _about(collection: Path) -> Any:
    return json.loads((collection / "MANIFEST.json").read_bytes())["collection_info"]


def _galaxy_file() -> bytes:
    """ansible-galaxy installs a collection with a manifest in its place."""
    if (ROOT / "galaxy.yml").exists():
        return (ROOT / "galaxy.yml").read_bytes()
    return yaml.safe_dump({key: value for key, value in _about(ROOT).items() if value}).encode()


def _project() -> Any:
    import tomllib

    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def requirements(controller: Controller) -> list[str]:
    """Pinned to what is installed here, which is what was tested and what our image is made from."""
    # pip would judge the markers by this machine.
    markers = {
        "extra": "",
        "python_version": controller.python,
        "python_full_version": f"{controller.python}.0",
        "platform_machine": controller.architecture,
    }
    waiting = _project()["project"]["dependencies"]
    pins = {"pip": "pip"}
    for requirement in map(Requirement, waiting):
        name = canonicalize_name(requirement.name)
        if name in pins or name in _NOT_NEEDED or (requirement.marker and not requirement.marker.evaluate(markers)):
            continue
        try:
            installed = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:
            pins[name] = f"{name}{requirement.specifier}"
        else:
            pins[name] = f"{name}=={installed.version}"
            waiting += installed.requires or ()
    return sorted(pins.values())


def find_wheels(controller: Controller, wanted: Sequence[str], downloader: Downloader) -> list[Wheel]:
    """Asks pip, with the machine's settings for it, unless the cache has all that it answered before."""
    key = hashlib.sha256(repr((controller, wanted)).encode()).hexdigest()[:16]
    memo = downloader.cache / f"wheels-{key}.json"
    known = [Wheel(**wheel) for wheel in json.loads(memo.read_bytes())] if memo.exists() else []
    if known and all(downloader.has(wheel.sha256) for wheel in known):
        return known
    systems = [f"manylinux_2_{minor}" for minor in range(int(controller.glibc.split(".")[1]), 16, -1)]
    options = ["--python-version", controller.python, "--implementation=cp", "--only-binary=:all:", "--no-deps"]
    options += [f"--platform={system}_{controller.architecture}" for system in (*systems, "manylinux2014")]
    with tempfile.TemporaryDirectory() as work:
        options += ["--dry-run", "--ignore-installed", "--quiet", "--target", work, "--report", f"{work}/report"]
        result = attempt(sys.executable, "-m", "pip", "install", *options, *wanted)
        if result.status:
            said = re.sub(r" \(from versions:[^)]*\)", "", "\n".join(result.errors.strip().splitlines()[-3:]))
            raise BuildError(
                f"pip finds no wheels for a controller with {controller}:\n{said}\nThis needs pip 22.2 or later and "
                "an index that answers. Otherwise set bundle_controller to another machine, or build the missing "
                "wheel on one like it and name its folder in PIP_FIND_LINKS."
            )
        report = json.loads(Path(work, "report").read_bytes())
    wheels = [
        Wheel(
            canonicalize_name(entry["metadata"]["name"]),
            entry["metadata"]["version"],
            public(entry["download_info"]["url"]),
            entry["download_info"]["archive_info"].get("hashes", {}).get("sha256", ""),
        )
        for entry in report["install"]
    ]
    atomic.write(memo, json.dumps([asdict(wheel) for wheel in wheels]).encode(), contended=True)
    return wheels


def pip_access() -> list[Access]:
    """The passwords and the CA that pip has for its indexes."""
    settings = attempt(sys.executable, "-m", "pip", "config", "list").text
    ca = re.search(r"\.cert='(.*)'", settings)
    return [Access(server, ca=ca[1] if ca else "") for server in re.findall(r"https?://[^/\s'\\]+", settings)]


def wheel_sources(wheels: Sequence[Wheel], downloader: Downloader) -> Iterator[Source]:
    downloads = [Download(each.url, each.sha256 and f"sha256:{each.sha256}", label=each.name) for each in wheels]
    for wheel, file in zip(wheels, downloader.all("Python wheels", downloads)):
        name = unquote(urlsplit(wheel.url).path.rpartition("/")[2])
        yield Source(f"controller/wheels/{name}", file, "wheel", wheel.name, wheel.version, wheel.url, wheel.sha256)
    pins = sorted(f"{wheel.name}=={wheel.version}\n" for wheel in wheels if wheel.name != "pip")
    yield Source("controller/requirements.txt", "".join(pins).encode(), origin="gpuslice")
