"""All that a bundle takes from outside, each with its version and origin."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterable

from ....module_utils._bundle.manifest import Item, Manifest
from ..writer import Source
from .controller import Controller, Wheel
from .downloads import Download
from .images import Image
from .programs import BuildError
from .repository import Contents
from .resolving import Package

_AS_THEY_ARE = ("distribution", "version", "architecture", "kind", "variant", "kernels", "cards", "nvswitch", "modules")
_INSTALLED = ("toolkit", "collection")


@dataclass
class Recipe:
    controller: Controller
    repositories: list[Contents]
    images: list[Image]
    wheels: list[Wheel]
    driver_files: list[Download]


def recipe_of(manifest: Manifest) -> Recipe:
    """No index is asked, so a newer version can't slip in."""
    try:
        return Recipe(
            Controller(**manifest.request["controller"]),
            [_contents(target, manifest) for target in manifest.targets],
            [Image(each["name"], each["purpose"], each["digest"], each["origin"]) for each in manifest.images],
            [Wheel(each.name, each.version, each.origin, each.sha256) for each in _of(manifest.items, "wheel")],
            [
                Download(each.origin, f"sha256:{each.sha256}", each.size, each.name)
                for each in _of(manifest.items, "given")
            ],
        )
    except (KeyError, TypeError, IndexError) as error:
        raise BuildError(f"The manifest lacks what a build needs ({error}). Name one that bundle.yml wrote.") from None


def check_installed(manifest: Manifest, sources: Iterable[Source]) -> None:
    """The toolkit and the collections are packed as they are installed here."""
    here = {source.name: source.version for source in sources if source.kind in _INSTALLED}
    wanted = {item.name: item.version for item in manifest.items if item.kind in _INSTALLED}
    others = [
        f"{name} {version}, not {here.get(name)}" for name, version in wanted.items() if here.get(name) != version
    ]
    if others:
        raise BuildError(
            f"The manifest has {' and '.join(others)}. Build with the same release of gpuslice, such as the one "
            "that the earlier bundle installs, or build anew from the survey."
        )


def _of(items: Iterable[Item], kind: str) -> list[Item]:
    return [item for item in items if item.kind == kind]


def _contents(target: dict[str, Any], manifest: Manifest) -> Contents:
    folders = [repository["path"] for repository in target["repositories"]]
    return Contents(
        **{key: target[key] for key in _AS_THEY_ARE},
        parts=target["packages"],
        packages=[
            Package(item.name, item.version, Path(item.path).name, item.origin, f"sha256:{item.sha256}", item.size)
            for item in _of(manifest.under(*folders), "package")
        ],
        python=[Path(path).name for path in target["python"]],
    )
