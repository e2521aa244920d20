"""How a plan names a package: `name`, `name=version`, or several of these with `|` between them.

A version is a whole one, an upstream one such as 550.54.15, or a pattern such as 580.*.
"""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import Any, Iterable, Mapping, Sequence

# For each name, its "candidate" or None, and its "versions", best first: by apt's pins, and then the newest.
Offers = Mapping[str, Mapping[str, Any]]
Installed = Mapping[str, Sequence[str]]

SPEC = re.compile(r"([A-Za-z0-9][\w.+-]*)(?:=([\w.+~^:*?-]+))?")
RPM_ARCHITECTURE = re.compile(r"\.(x86_64|aarch64|ppc64le|noarch)$")


class PackageError(Exception):
    """The message is for the operator. The details go into the module's result."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(re.sub(r"(://[^/\s:@]*:)[^/\s]*@", r"\1***@", message))
        self.details = details


def alternatives(spec: str) -> list[tuple[str, str]]:
    found = [SPEC.fullmatch(part.strip()) for part in spec.split("|")]
    if not all(found):
        raise PackageError(f"{spec!r} does not name a package. Write it as name, name=1.2.3 or name=1.*.")
    return [(part[1], part[2] or "") for part in found if part]


def names(specs: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for spec in specs for name, _ in alternatives(spec)))


def upstream(version: str) -> str:
    """A package's version without its epoch and its packaging revision."""
    return version.rpartition(":")[2].partition("-")[0]


def matches(version: str, asked: str) -> bool:
    plain = version.rpartition(":")[2]
    # A kernel's release, which names its headers, ends in the architecture.
    asked = RPM_ARCHITECTURE.sub("", asked)
    return not asked or any(fnmatchcase(form, asked) for form in (version, plain, plain.partition("-")[0]))


def is_met(spec: str, installed: Installed) -> bool:
    return any(matches(version, asked) for name, asked in alternatives(spec) for version in installed.get(name, ()))


def choose(spec: str, offers: Offers) -> tuple[str, str] | None:
    """The name and the version to install, if one fits."""
    for name, asked in alternatives(spec):
        offer = offers.get(name, {})
        versions = offer.get("versions", []) if asked else [offer.get("candidate")]
        fitting = [version for version in versions if version and matches(version, asked)]
        if fitting:
            return name, next(filter(_is_release, fitting), fitting[0])
    return None


def choose_together(specs: Sequence[str], offers: Offers) -> dict[str, str]:
    """Each package's version at the best upstream version that fits them all. Empty if there is none."""
    fitting = [_fitting(spec, offers) for spec in specs]
    # The sort is stable, so release candidates come last and the rest keep their order.
    for _, version in sorted(fitting[0], key=lambda choice: not _is_release(choice[1])):
        choices = [[choice for choice in found if upstream(choice[1]) == upstream(version)] for found in fitting]
        if all(choices):
            return dict(found[0] for found in choices)
    return {}


def are_together(specs: Sequence[str], installed: Installed) -> bool:
    return len({upstream(installed[name][0]) for name in names(specs) if name in installed}) <= 1


def select(patterns: Iterable[str], packages: Iterable[str]) -> list[str]:
    wanted = list(patterns)
    return sorted(name for name in set(packages) if any(fnmatchcase(name, pattern) for pattern in wanted))


def rpm_order(version: str) -> tuple[Any, ...]:
    """A key that sorts [epoch:]version-release as rpm does."""
    epoch, _, rest = version.rpartition(":")
    return (int(epoch or 0), *(_segments(part) for part in rest.split("-")))


def _fitting(spec: str, offers: Offers) -> list[tuple[str, str]]:
    return [
        (name, version)
        for name, asked in alternatives(spec)
        for version in offers.get(name, {}).get("versions", [])
        if matches(version, asked)
    ]


def _segments(text: str) -> list[tuple[int, Any]]:
    ranks = {"~": 0, "^": 2}
    parts = re.findall(r"[0-9]+|[A-Za-z]+|[~^]", text)
    return [*((4, int(part)) if part.isdigit() else (ranks.get(part, 3), part) for part in parts), (1, "")]


def _is_release(version: str) -> bool:
    return not re.search(r"~(rc|alpha|beta)|-0\.\d+\.(rc|alpha|beta)", version)
