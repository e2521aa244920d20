"""Decides which components of Debian's or Ubuntu's own archive a host lacks, and which mirror they come from."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Mapping, Sequence

from ...module_utils._host.snapshot import AptSource as Source
from ...module_utils._host.snapshot import Distribution
from ...module_utils._packages.apt_sources import identity

DEBIAN_ALIASES = ("stable", "oldstable", "oldoldstable")
# Ubuntu's drivers and engines come after a release is made.
UBUNTU_POCKETS = ("-updates", "-security")


@dataclass(frozen=True)
class Archive:
    sources: Sequence[Mapping[str, object]] = ()
    # Whether the mirror is one that the host does not use yet.
    is_new: bool = False
    problem: str = ""


def plan(
    distribution: Distribution, sources: Sequence[Source], wanted: Sequence[str], url: str, trust: dict[str, str]
) -> Archive:
    name, codename, url = distribution["id"], distribution["codename"], url.rstrip("/")
    archive = [s for s in sources if (identity(s["url"]) == identity(url) if url else _is_archive(s, name))]
    pockets = [f"{codename}{pocket}" for pocket in UBUNTU_POCKETS] if name == "ubuntu" else []
    release = [source for source in archive if source["suite"] in (codename, *DEBIAN_ALIASES)]
    if url and not release:
        # apt wants one key for each suite of a mirror, so those that the host has are left alone.
        suites = [codename, *(suite for suite in pockets[:1] if all(source["suite"] != suite for source in archive))]
        return Archive([{"url": url, "suite": " ".join(suites), "components": wanted, "options": trust}], is_new=True)
    if not url and not any("main" in source["components"] for source in release):
        return Archive(
            problem=f"No apt source is recognised as {name.title()} {codename} with the component main. "
            f"Add one, or set package_source_{name}_url to your {name.title()} mirror."
        )
    groups = [release, *([source for source in archive if source["suite"] == suite] for suite in pockets)]
    return Archive([each for group in groups if group and (each := _complete(group, wanted, codename))["components"]])


def _complete(sources: Sequence[Source], wanted: Sequence[str], codename: str) -> Source:
    """What one suite lacks, from the same mirror and with the same key as its main."""
    lacking = [component for component in wanted if all(component not in source["components"] for source in sources)]
    model = min(sources, key=lambda s: ("main" not in s["components"], s["suite"] != codename, not s["origin"]))
    return {**model, "components": lacking}


def _is_archive(source: Source, name: str) -> bool:
    """Other vendors also publish "bookworm main", so the suite alone proves nothing."""
    if source["url"].startswith("cdrom:") or "launchpad" in source["url"]:
        return False
    if source["origin"]:
        return bool(source["origin"] == name.title())
    if "signed-by" in source["options"]:
        return f"{name}-archive" in source["options"]["signed-by"]
    return bool(re.search(rf"/{name}(-ports|\.list)?$", source["url"]))
