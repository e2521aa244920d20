"""Builds a bundle: decide each version, fetch what the cache lacks, and pack."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

from gpuslice import native

from ....module_utils._bundle.archive import is_bundle
from ....module_utils._bundle.manifest import Manifest, size_text
from .. import writer as bundle_writer
from ..writer import Source
from . import apt, controller, driver_file, images, packages, repository, rpm, signing, site_images, sources
from .downloads import REPORT_SECONDS, Downloader, Say, digest
from .programs import BuildError, public, require
from .recipe import Recipe, check_installed, recipe_of
from .repository import Contents
from .request import Request


@dataclass(frozen=True)
class Settings:
    path: Path
    cache: Path
    variables: Mapping[str, Any]
    collections_paths: tuple[str, ...] = ()


def usual_cache() -> Path:
    return native.cache_folder().resolve() / "bundle"


class Builder:
    def __init__(self, settings: Settings, say: Say, pause: float = 1.0) -> None:
        self._settings, cache = settings, settings.cache
        self._say: Say = lambda text: say(public(text))
        access = [*sources.access(settings.variables), *controller.pip_access()]
        self._downloader = Downloader(cache / "downloads", self._say, access, pause)
        self._store = images.Store(cache / "images", self._say, site_images.insecure(settings.variables), pause)

    def resolve(self, request: Request, fetch: bool) -> list[Contents]:
        """With `fetch`, the packages are downloaded and their signatures checked too."""
        kinds = {packages.kind(target) for target in request.targets}
        _require_programs(kinds, bool(request.targets))
        variables, cache = self._settings.variables, self._settings.cache
        systems, found, problems = [], [], _Problems()
        for targets in packages.grouped(request.targets):
            with problems.noted():
                systems.append(packages.System(targets, variables, cache, self._downloader))
        problems.raise_any()
        for system in systems:
            with problems.noted():
                found += system.resolve(fetch)
        problems.raise_any()
        return found

    def build(self, request: Request) -> Manifest:
        self._check_output()
        variables, machine = self._settings.variables, request.controller or controller.Controller()
        # What is quick to refuse comes before what is slow to fetch.
        wanted = site_images.wanted(request, variables) if request.targets else []
        self._say(f"Finding the wheels for {machine}")
        wheels = controller.find_wheels(machine, controller.requirements(machine), self._downloader)
        repositories = self.resolve(request, fetch=True)
        copied = site_images.copy(wanted, self._store, self._say)
        site_images.check_architectures(copied, request, self._store)
        files = [*driver_file.wanted(variables), *driver_file.wanted(variables, "registry_binary")]
        return self._pack(Recipe(machine, repositories, copied, wheels, files))

    def build_again(self, manifest: Manifest) -> Manifest:
        self._check_output()
        recipe = recipe_of(manifest)
        _require_programs({contents.kind for contents in recipe.repositories}, bool(recipe.images))
        check_installed(manifest, self._installed(()))
        for file in recipe.driver_files:
            driver_file.restore(file, recipe.repositories, self._downloader, self._settings.cache)
        return self._pack(recipe)

    def _pack(self, recipe: Recipe) -> Manifest:
        content: list[Source] = []
        problems = _Problems()
        with problems.noted():
            content += driver_file.sources(recipe.driver_files, self._downloader)
        for contents in (contents for contents in recipe.repositories if contents.packages):
            with problems.noted():
                content += self._repository(contents)
        for image in recipe.images:
            with problems.noted():
                site_images.restore(image, self._store)
        with problems.noted():
            content += controller.wheel_sources(recipe.wheels, self._downloader)
        problems.raise_any("Take what is gone from another mirror or an earlier cache, or build anew from the survey.")

        self._say("Compiling gpuslice's own programs")
        content += self._installed(tuple(contents.architecture for contents in recipe.repositories))
        content += self._store.layout(recipe.images)
        return bundle_writer.write(
            self._settings.path,
            content,
            targets=[contents.describe() for contents in recipe.repositories],
            images=[self._store.describe(image) for image in recipe.images],
            request={"controller": asdict(recipe.controller)},
            progress=self._progress(),
        )

    def _repository(self, contents: Contents) -> Iterator[Source]:
        files = packages.download(contents.packages, str(contents), self._downloader)
        known = {file: package.checksum.partition("sha256:")[2] for package, file in files.items()}
        sums = {file: checksum or digest(file) for file, checksum in known.items()}
        return repository.sources(contents, files, sums, self._settings.cache / "indexes")

    def _installed(self, architectures: tuple[str, ...]) -> list[Source]:
        return [*controller.toolkit(architectures), *controller.collections(self._settings.collections_paths)]

    def _check_output(self) -> None:
        path = self._settings.path
        folder = next(parent for parent in path.parents if parent.exists())
        if path.is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise BuildError(f"{path} is a folder, or can't be written. Set bundle_path to a file such as site.tar.")
        if path.exists() and path.stat().st_size and not is_bundle(path):
            raise BuildError(f"{path} exists and is not a bundle. Remove it, or set bundle_path to another file.")

    def _progress(self) -> Callable[[int, int], None]:
        last = time.monotonic()

        def report(done: int, total: int) -> None:
            nonlocal last
            if time.monotonic() - last >= REPORT_SECONDS:
                last = time.monotonic()
                self._say(f"Writing {self._settings.path.name}: {size_text(done)} of {size_text(total)}")

        return report


def summary(manifest: Manifest) -> list[str]:
    lines = [f"{len(manifest.items)} items, {size_text(sum(item.size for item in manifest.items))}"]
    lines += map(describe, recipe_of(manifest).repositories)
    lines += [f"{image['name']} for {', '.join(image['architectures'])}" for image in manifest.images]
    if manifest.targets and not any(image["purpose"] == "scheduler" for image in manifest.images):
        lines.append("No scheduler, so for Docker alone. For Kubernetes, set bundle_kubernetes_version.")
    return [*lines, f"gpuslice for a controller with {controller.Controller(**manifest.request['controller'])}"]


def describe(contents: Contents) -> str:
    size = size_text(sum(package.size for package in contents.packages))
    kernels = f", with headers for {', '.join(contents.kernels)}" if contents.kernels else ""
    variant = f" with the driver {contents.variant}" if contents.variant else ""
    return f"{contents}{variant}: {len(contents.packages)} packages, {size}{kernels}"


class _Problems:
    """A build is slow, so one run names all that it can."""

    def __init__(self) -> None:
        self._found: list[str] = []

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except BuildError as error:
            self._found.append(str(error))

    def raise_any(self, fix: str = "") -> None:
        if self._found:
            raise BuildError("\n".join([*self._found, fix]).strip())


def _require_programs(kinds: set[str], has_images: bool) -> None:
    needed = {"apt": (*apt.PROGRAMS, *signing.PROGRAMS), "dnf": (*rpm.PROGRAMS, *signing.PROGRAMS)}
    require([*(program for kind in sorted(kinds) for program in needed.get(kind, ())), *images.PROGRAMS * has_images])
