"""Spells out the drivers that a system's sources have, from the recipes among its facts."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Iterable, Iterator, Mapping

from ...module_utils._packages.specs import upstream
from .._host.facts import Platform
from .choices import branch_of


@dataclass(frozen=True)
class Offer:
    source: str
    branch: int
    modules: str
    # These have one version, and the first builds the module. A name may be `a|b`.
    packages: list[str] = field(default_factory=list)
    fabric: str = ""
    tools: list[str] = field(default_factory=list)
    first: list[str] = field(default_factory=list)
    streams: list[str] = field(default_factory=list)
    codecs: list[str] = field(default_factory=list)
    # The package in place of the first, and the start of the signed modules' names. Empty if there are none.
    signed: list[str] = field(default_factory=list)
    # Why it is no longer installed.
    withdrawn: str = ""

    def versions_on(self, packages: Mapping[str, str]) -> list[str]:
        """For each of its packages, the version that a host has, or ""."""
        first = "|".join([self.packages[0], *self.signed[:1]])
        return [installed_version(name, packages) for name in (first, *self.packages[1:])]


def offers(platform: Platform, branch: int = 0) -> list[Offer]:
    """What the distribution and NVIDIA's repository have, the best first. `branch` may be one that no list names."""
    if platform["driver_packages"]:
        names, tools = list(platform["driver_packages"]), list(platform["driver_tools"])
        modules = "open" if "open" in names[0].split("-") else "proprietary"
        return [Offer("distribution", platform["driver_branch"] or branch, modules, names, tools=tools)]
    found = [
        offer
        for recipe in _distribution_recipes(platform)
        for number in recipe["branches"]
        for offer in _spell(platform, "distribution", number, recipe)
    ]
    for number in dict.fromkeys([*platform["driver_preferred_branches"], branch]):
        if platform["driver_nvidia_branches"] and within(number, platform["driver_nvidia_branches"]):
            found += of_nvidia(platform, "nvidia", number)
    return found


def recognise(platform: Platform, packages: Mapping[str, str], branch: int, modules: str) -> Offer | None:
    """The offer that a host's packages come closest to. `branch` and `modules` decide between equals."""
    versions = [version for name, version in packages.items() if re.search(platform["driver_names"], name)]
    candidates = offers(platform) if platform["driver_packages"] else []
    for number in [] if candidates else sorted({branch_of(upstream(version)) for version in versions}):
        for recipe in _distribution_recipes(platform):
            if number in recipe["branches"] or "{branch}" in recipe["proprietary"]:
                candidates += _spell(platform, "distribution", number, recipe)
        candidates += of_nvidia(platform, "nvidia", number)

    def present(offer: Offer) -> int:
        found = [branch_of(upstream(version)) for version in offer.versions_on(packages)]
        return sum(bool(number) and (number == offer.branch or bool(platform["driver_packages"])) for number in found)

    def closeness(offer: Offer) -> tuple[bool, float, bool]:
        return offer.branch == branch, present(offer) / len(offer.packages), offer.modules == modules

    return max(filter(present, candidates), key=closeness, default=None)


def of_nvidia(platform: Platform, source: str, branch: int) -> list[Offer]:
    recipes = [recipe for recipe in platform["driver_nvidia"] if recipe["since"] <= branch]
    return list(_spell(platform, source, branch, recipes[-1])) if recipes else []


def of_runfile(platform: Platform, branch: int) -> list[Offer]:
    return [Offer("runfile", branch, modules) for modules in _kinds(platform, branch)]


def within(number: Any, limits: Iterable[Any]) -> bool:
    lowest, highest = limits
    return bool(lowest <= number <= highest)


def installed_version(name: str, packages: Mapping[str, str]) -> str:
    """The version of a package, or of the first of its alternatives, on a host; empty if it has none."""
    return next((packages[one] for one in name.split("|") if one in packages), "")


def _distribution_recipes(platform: Platform) -> list[Mapping[str, Any]]:
    recipes: list[Mapping[str, Any]] = list(platform["driver_distribution"])
    if recipes and platform["driver_branch"]:
        recipes[0] = {**recipes[0], "branches": [platform["driver_branch"]]}
    return recipes


def _kinds(platform: Platform, branch: int) -> list[str]:
    kinds = ["open", "proprietary"] if branch >= platform["driver_open_default"] else ["proprietary", "open"]
    return [kind for kind in kinds if within(branch, platform["driver_modules"].get(kind, (0, -1)))]


def _spell(platform: Platform, source: str, branch: int, recipe: Mapping[str, Any]) -> Iterator[Offer]:
    def names(templates: Iterable[str]) -> list[str]:
        return [template.replace("{branch}", str(branch)) for template in templates if template]

    for kind in _kinds(platform, branch):
        if recipe.get(kind):
            yield Offer(
                source,
                branch,
                kind,
                packages=names([recipe[kind], *recipe["programs"]]),
                fabric="".join(names([recipe.get("fabric", "")])),
                tools=names(platform["driver_tools"] if source == "distribution" else []),
                first=names(recipe.get("first", [])),
                streams=names([recipe.get("streams", {}).get(kind, "")]),
                codecs=names(recipe.get("codecs", [])),
                signed=names(recipe.get("signed", {}).get(kind, [])),
                withdrawn=recipe.get("withdrawn", {}).get(kind, ""),
            )
