"""Loads the facts about systems from the folder platforms/, which has a file for each concern.

In a file, every layer whose `when` fits a host applies, later ones over earlier ones, and the first layer names each
of the file's facts. The variable gpuslice_platform goes over them all.
"""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import Any, Iterable, Mapping

import yaml

from ...module_utils._host.snapshot import System

Platform = Mapping[str, Any]
FOLDER = Path(__file__).parents[1] / "platforms"


def platform(host: System, overrides: Platform | None = None) -> dict[str, Any]:
    return resolve(_LAYERS, host, overrides or {})


def resolve(layers: Iterable[Mapping[str, Any]], host: System, overrides: Platform) -> dict[str, Any]:
    distribution = host["distribution"]
    traits = {**distribution, "major": distribution["version"].partition(".")[0], "architecture": host["architecture"]}
    facts: dict[str, Any] = {}
    for layer in layers:
        if all(traits[trait] in values for trait, values in layer["when"].items()):
            facts.update(layer["facts"])
    for name, value in overrides.items():
        if name not in facts:
            raise ValueError(f"gpuslice_platform has the unknown key {name!r}. The keys are {', '.join(facts)}.")
        if not isinstance(value, type(facts[name])):
            raise ValueError(f"gpuslice_platform.{name} is {value!r}. Write it in the form of {facts[name]!r}.")
    return {**facts, **overrides}


def describe(host: System) -> str:
    distribution = host["distribution"]
    return f"{distribution['id']} {distribution['version'] or distribution['codename']} on {host['architecture']}"


def kernel_package(name: str, kernel: str) -> str:
    """On EL, the package for one kernel: kernel-devel for 5.14.0-427.el9.aarch64+64k is kernel-64k-devel-5.14.0-..."""
    release, _, flavour = kernel.partition("+")
    name = name.replace("kernel-", f"kernel-{flavour}-", 1) if flavour else name
    return f"{name}-{release}".rstrip("-")


@lru_cache(maxsize=None)
def load(path: Path) -> Any:
    return yaml.load(path.read_text(encoding="utf-8"), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


# Ansible's main process imports this module, so no worker has to read the files again.
_LAYERS = [layer for path in sorted(FOLDER.glob("*.yml")) for layer in load(path)]
