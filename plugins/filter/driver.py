"""The driver role's decisions, as filters over a host's snapshot. Internal to this collection."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, Callable, Mapping

from ..module_utils._driver import reboot as plan_reboot
from ..module_utils._host.snapshot import Host
from ..plugin_utils._driver import plan as plan_driver
from ..plugin_utils._driver.choices import Choices
from ..plugin_utils._host.facts import Platform, platform


def driver_plan(host: Host, overrides: Platform, variables: Mapping[str, Any]) -> dict[str, Any]:
    plan = plan_driver.plan(host, platform(host, overrides), Choices.read(variables))
    return {**asdict(plan), "has_work": plan.has_work}


def driver_replacement(host: Host, overrides: Platform, variables: Mapping[str, Any]) -> dict[str, Any]:
    return asdict(plan_driver.replacement(host, platform(host, overrides), Choices.read(variables)))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "driver_plan": driver_plan,
            "driver_replacement": driver_replacement,
            "reboot_refusal": plan_reboot.refusal,
        }
