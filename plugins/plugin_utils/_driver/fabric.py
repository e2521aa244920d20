"""Decides what a host's fabric manager needs. It starts only if it has the driver's whole version."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils._host.snapshot import Host
from ...module_utils._packages.specs import upstream
from .._host.facts import Platform
from .choices import Choices, branch_of
from .offers import Offer, recognise
from .selection import Target, settle, spec

UNIT = "nvidia-fabricmanager.service"
PACKAGE = re.compile(r"nvidia-fabric-?manager(-\d+)?")


@dataclass
class FabricPlan:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    wanted: bool = False
    infiniband: bool = False
    install: dict[str, str] = field(default_factory=dict)
    repositories: list[str] = field(default_factory=list)
    # The arguments of the module `packages`, for each call.
    steps: list[dict[str, Any]] = field(default_factory=list)
    start: bool = False


def plan(host: Host, platform: Platform, choices: Choices, version: str) -> FabricPlan:
    """`version` is that of the driver that will run, or empty while that is not known."""
    target, unit = Target.of(host), host["units"][UNIT]
    result = FabricPlan(wanted=target.wants_fabric_manager(platform, choices))
    if not result.wanted:
        if target.switches and not unit["active"]:
            result.notes.append("The host has NVSwitches, and CUDA fails there until a fabric manager runs for them.")
        return result
    result.infiniband = target.has_infiniband_fabric(platform)
    result.start = not unit["active"]
    found = {name: upstream(whole) for name, whole in host["packages"].items() if PACKAGE.fullmatch(name)}
    # One from no package is adopted: if its version is wrong, its start fails and says so.
    is_foreign = unit["exists"] and not found
    matches = is_foreign or version in found.values()
    if not version or (matches and unit["active"]):
        return result

    state = "has " + ", ".join(f"{name} {number}" for name, number in found.items()) if found else "has none"
    need = f"Driver {version} needs a fabric manager of that version for its NVSwitches, and the host {state}."
    if unit["active"] and host["card_users"]:
        result.notes.append(f"{need} It is left running under the GPUs' jobs. Run again when they are idle.")
        return result

    branch = branch_of(version)
    offer = recognise(platform, host["packages"], branch, "") or Offer("runfile", branch, "")
    if choices.source == "local":
        offer = replace(offer, source="local")
    selection = settle(offer, target, platform, choices)
    extras = platform["fabric_infiniband_packages"] if result.infiniband and not is_foreign else []
    result.install = {name: "" for name in extras if name not in host["packages"]}
    if not matches and not selection.fabric:
        result.problems.append(
            f"{need} No package of it is known for {target}. Install NVIDIA's, and it will be adopted; "
            "or, if one runs elsewhere for these switches, set nvidia_driver_fabric_manager to never."
        )
        return result
    if not (matches or offer.fabric or choices.hold) and offer.source == "distribution":
        result.problems.append(
            f"{need} Only NVIDIA's repository has it, and with that the next upgrade would replace the distribution's "
            "driver. Set nvidia_driver_hold to true, or install the fabric manager yourself."
        )
        return result
    if not matches:
        result.install[selection.fabric[0]] = version
    if not result.install:
        return result

    result.repositories = [name for name in selection.repositories if name not in platform["driver_build_repositories"]]
    outgoing = [] if matches else list(found)
    held = [name for name in outgoing if name in host["held"]]
    # Only its own hold is lifted, so that nothing can change the driver on the way.
    result.steps = [{"release": held}] if held else []
    result.steps.append(
        {
            "install": [spec(name, wanted) for name, wanted in result.install.items()],
            "remove": outgoing,
            "hold": ["nvidia-fabric*manager*", "nvlsm"] if choices.hold else [],
            "hint": f"{need} Add a source that has it, or change to a driver for which there is one.",
        }
    )
    return result
