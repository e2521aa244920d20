"""Decides a host's change of driver, and its way back. Pure."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Collection

from ...module_utils._host.snapshot import Host
from .._driver import plan as plan_driver
from .._driver.choices import VARIABLES, Choices, branch_of
from .._driver.install import DRIVER_HINT, present_version
from .._driver.offers import recognise
from .._driver.selection import spec
from .._host.facts import Platform
from .nodes import Json

# The variables that say which driver it is. The others, such as a signing key, hold for any.
NAMING = {VARIABLES[key]: "" for key in ("source", "branch", "version", "modules", "file", "checksum")}


@dataclass
class Turn:
    """A host's change of driver. With no phase it has none."""

    phase: str = ""
    resumed: bool = False
    old: str = ""
    new: str = ""
    wanted: dict[str, str] = field(default_factory=dict)
    previous: dict[str, str] = field(default_factory=dict)
    # What the host's present sources must offer, for a rollback and for the change itself.
    previous_packages: list[str] = field(default_factory=list)
    wanted_packages: list[str] = field(default_factory=list)
    no_way_back: str = ""
    problems: list[str] = field(default_factory=list)


def turn(host: Host, platform: Platform, variables: Json, record: Json | None, previous_file: str = "") -> Turn:
    named = {name: str(variables.get(name) or "").strip() for name in NAMING}
    choices = Choices.read(variables)
    if choices.problems:
        return Turn(problems=list(choices.problems))
    if record:
        return _resumed(record, named if choices.branch else record["wanted"], "" if choices.offline else previous_file)
    # A host without a driver gets one from site.yml.
    if not (choices.branch and present_version(host)):
        return Turn()
    change = plan_driver.replacement({**host, "card_users": []}, platform, choices)
    if not change.swaps:
        return Turn(problems=change.problems)
    result = Turn("draining", old=present_version(host), new=_label(named), wanted=named)
    _find_way_back(result, host, platform, choices, previous_file)
    # Another source is added only in the host's turn, and a local repository has no version but its own.
    is_local = any("-local-repo-" in name for name in host["packages"])
    if result.previous.get(VARIABLES["source"]) == change.source and not is_local:
        result.wanted_packages = [spec(name, version) for name, version in change.install.items() if version]
    return result


def with_offers(found: Turn, lacking: Collection[str]) -> Turn:
    """`found`, once it is known which of its packages no source has."""
    if gone := [each for each in found.previous_packages if each in lacking]:
        # The source itself may be gone, and the turn adds it again. So this says nothing of the new driver.
        return replace(found, previous={}, no_way_back=f"no source offers {', '.join(gone)}")
    if absent := [each for each in found.wanted_packages if each in lacking]:
        problem = f"No package source offers {', '.join(absent)}. {DRIVER_HINT} A new mirror needs site.yml first."
        return replace(found, problems=[problem])
    return found


def _resumed(record: Json, wanted: dict[str, str], previous_file: str) -> Turn:
    phase, previous, problems = record["phase"], record["previous"], []
    if previous_file:
        previous = {**NAMING, **previous, VARIABLES["source"]: "", VARIABLES["file"]: previous_file}
        problems = _file_problems(previous)
    # Another driver than the one that was interrupted, or that failed, is a new try.
    if _identity(wanted) != _identity(record["wanted"]) and phase != "draining":
        phase = "changing"
    # With no way back, only another try can bring the host into service.
    if phase == "returning" and not previous:
        phase = "changing"
    old = Choices.read(previous).version or "the earlier one"
    return Turn(phase, True, old, _label(wanted), dict(wanted), dict(previous), problems=problems)


def _file_problems(previous: Json) -> list[str]:
    return [f"upgrade_previous_driver_file: {each}" for each in Choices.read(previous).problems]


def _identity(named: Json) -> tuple[object, ...]:
    choices = Choices.read(named)
    return choices.source, choices.branch, choices.version, choices.modules, choices.file


def _label(named: Json) -> str:
    choices = Choices.read(named)
    return f"{choices.version or choices.branch}{'' if choices.modules == 'auto' else f' ({choices.modules})'}"


def _find_way_back(result: Turn, host: Host, platform: Platform, choices: Choices, file: str) -> None:
    offer = recognise(platform, host["packages"], branch_of(result.old), "")
    back = {**NAMING, VARIABLES["version"]: result.old, VARIABLES["modules"]: offer.modules if offer else ""}
    if choices.offline:
        result.no_way_back = "a bundle holds only the new driver"
    elif file:
        result.previous = {**back, VARIABLES["file"]: file}
        result.problems += _file_problems(result.previous)
    elif offer is None or choices.source == "local":
        result.no_way_back = "it came from a file, and upgrade_previous_driver_file does not name that"
    else:
        result.previous = {**back, VARIABLES["source"]: offer.source}
        result.previous_packages = [spec(name, result.old) for name in offer.packages]
