"""The decisions on package sources and the toolkit, as filters over a host's snapshot. Internal to this collection."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, Callable

from ..module_utils._host.snapshot import Host
from ..plugin_utils._engines import toolkit as plan_toolkit
from ..plugin_utils._host.facts import Platform, platform
from ..plugin_utils._packages import plan as plan_sources


def source_plan(host: Host, overrides: Platform, **settings: Any) -> dict[str, Any]:
    plan = plan_sources.plan(host, platform(host, overrides), plan_sources.Settings(**settings))
    return {**asdict(plan), "has_work": bool(plan.problems or plan.refresh or plan.remove)}


def toolkit_plan(host: Host, overrides: Platform, version: str) -> dict[str, Any]:
    return asdict(plan_toolkit.plan(host, platform(host, overrides), version))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "source_plan": source_plan,
            "toolkit_plan": toolkit_plan,
            "needs_no_cgroups": plan_toolkit.needs_no_cgroups,
            "with_no_cgroups": plan_toolkit.with_no_cgroups,
        }
