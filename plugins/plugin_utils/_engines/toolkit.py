"""Decides what a host's container toolkit needs."""

from __future__ import annotations

from dataclasses import dataclass, field

from gpuslice.request import Refusal
from gpuslice.toolkit import CONFIG, IGNORES_VARIABLE, parse

from ...module_utils._host.snapshot import Host
from ...module_utils._packages.specs import SPEC, matches, rpm_order, upstream
from .._host.facts import Platform, describe
from .containerd_toml import TomlFile

# Before this release the toolkit was other packages, each with versions of its own.
FIRST_AS_FOUR = "1.11.0"
# What the four packages took the place of. nvidia-docker2 is not among them: it owns Docker's daemon.json.
SUPERSEDED = ("nvidia-container-runtime", "nvidia-container-runtime-hook")
_CLI = "nvidia-container-cli"


@dataclass
class ToolkitPlan:
    problems: list[str] = field(default_factory=list)
    # As the module packages takes them. Without a version they mean the newest that all have.
    install: list[str] = field(default_factory=list)
    may_remove: list[str] = field(default_factory=list)
    hold: list[str] = field(default_factory=list)


def plan(host: Host, platform: Platform, version: str = "") -> ToolkitPlan:
    names = list(platform["toolkit_packages"])
    if version and not SPEC.fullmatch(f"toolkit={version}"):
        return ToolkitPlan(problems=[f'container_toolkit_version is {version!r}. Write it as "1.17.8".'])
    installed = {name: host["packages"][name] for name in names if name in host["packages"]}
    superseded = [name for name in SUPERSEDED if name in host["packages"]]
    versions = {upstream(found) for found in installed.values()}
    is_old = all(rpm_order(found) < rpm_order(FIRST_AS_FOUR) for found in versions)
    as_asked = not version or (bool(versions) and all(matches(found, version) for found in installed.values()))
    # The runtime of an old toolkit goes with any newer library, and upgrades have left many hosts so.
    is_whole = len(versions) <= 1 or len(installed) < len(names) or _has_newer_library(installed)
    if host["toolkit"]["works"] and is_whole and as_asked:
        unheld = [name for name in [*installed, *superseded] if name not in host["held"]]
        return ToolkitPlan(hold=unheld if platform["package_manager"] else [])

    lacks = ", ".join(host["toolkit"]["missing"])
    found = ", ".join(f"{name} {found}" for name, found in installed.items())
    last = platform["toolkit_version"]
    if not platform["supported"]:
        state = f"lacks {lacks}" if lacks else f"has {found or 'a toolkit from no package'}"
        problem = (
            f"{describe(host)} {state}; the container toolkit is installed or changed only on the systems in "
            f"docs/reference/drivers.md. Install NVIDIA's toolkit at {version or 'one version'}, "
            "and it will be adopted."
        )
    elif host["toolkit"]["works"] and not (installed or superseded):
        problem = (
            f"container_toolkit_version is {version}, but the host's toolkit comes from no package. "
            "Remove that toolkit, or leave the variable empty to adopt it."
        )
    elif len(installed) == len(names) and len(versions) == 1 and as_asked:
        problem = f"The toolkit's packages are installed, but the host lacks {lacks}. Reinstall {', '.join(names)}."
    elif version and last and rpm_order(upstream(version)) > rpm_order(last):
        problem = (
            f"container_toolkit_version is {version}, but the last release for {describe(host)} is {last}. "
            "Set that for this host, or leave the variable empty."
        )
    else:
        partial = next(iter(versions)) if len(versions) == 1 and not is_old else ""
        return ToolkitPlan(install=packages(platform, version or partial), may_remove=superseded, hold=names)
    return ToolkitPlan(problems=[problem])


def settings_problems(host: Host) -> list[str]:
    try:
        settings = parse(host["toolkit"]["config"])
    except Refusal as refusal:
        return [str(refusal)]
    return [] if settings.accepts_variable or settings.accepts_mounts else [IGNORES_VARIABLE]


def needs_no_cgroups(host: Host) -> bool:
    return host["toolkit"]["fails_on_cgroups"] and parse(host["toolkit"]["config"]).sets_cgroups


def with_no_cgroups(config: str) -> str:
    file = TomlFile(str(CONFIG), config)
    return file.text_for({**file.data, _CLI: {**file.data.get(_CLI, {}), "no-cgroups": True}})


def _has_newer_library(installed: dict[str, str]) -> bool:
    library, rest = (
        {upstream(version) for name, version in installed.items() if name.startswith("lib") == is_library}
        for is_library in (True, False)
    )
    return len(library) == len(rest) == 1 and rpm_order(library.pop()) > rpm_order(rest.pop())


def packages(platform: Platform, version: str = "") -> list[str]:
    return [f"{name}={version}" if version else name for name in platform["toolkit_packages"]]
