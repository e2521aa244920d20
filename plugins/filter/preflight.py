"""The decisions of preflight and of the POWER role, as filters over a host's snapshot. Internal to this collection."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, Callable, Mapping

from ..module_utils._host.snapshot import Host
from ..plugin_utils._driver import plan as plan_driver
from ..plugin_utils._driver.choices import Choices
from ..plugin_utils._driver.install import HEADERS_HINT
from ..plugin_utils._host.facts import Platform, platform
from ..plugin_utils._kube import kubelet as plan_kubelet
from ..plugin_utils._packages import plan as plan_sources
from ..plugin_utils._power import plan as plan_power
from ..plugin_utils._preflight import plan as plan_preflight


def preflight_plan(host: Host, overrides: Platform, allow_reboot: bool, **settings: Any) -> dict[str, Any]:
    """The host's problems, and the headers to look for in its own sources before anything changes."""
    facts = platform(host, overrides)
    wanted = plan_sources.Settings(**settings)
    sources = plan_sources.plan(host, facts, wanted)
    can_ask = sources.refresh and not sources.problems
    driver = plan_driver.plan(host, facts, Choices.read(wanted.driver))
    return {
        "installs": sources.refresh,
        "problems": plan_preflight.host_problems(host, facts, wanted, allow_reboot),
        "tries_sources": can_ask,
        "headers": driver.headers if can_ask and wanted.gpu else "",
    }


def headers_problems(headers: str, index: Mapping[str, Any]) -> list[str]:
    """Takes the result of the sources' trial, whose own problems come first."""
    problems = list(index.get("problems", [index["msg"]] if "msg" in index else []))
    if headers not in index.get("packages", {}) or index["packages"][headers]["candidate"]:
        return problems
    if not (problems and index["errors"]):
        said = f" The package manager said: {index['errors']}" if index["errors"] else ""
        return [*problems, f"No package source offers {headers}. {HEADERS_HINT}{said}"]
    # The headers may be on the very source that did not answer.
    said = "" if any(index["errors"] in problem for problem in problems) else f" They said: {index['errors'][:600]}"
    return [*problems, f"Whether {headers} is on offer is not known while sources fail. Fix those first.{said}"]


def power_plan(host: Host) -> dict[str, Any]:
    return asdict(plan_power.plan(host))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "preflight_plan": preflight_plan,
            "headers_problems": headers_problems,
            "exclusion_problems": plan_preflight.exclusion_problems,
            "power_plan": power_plan,
            "kubelet_problems": plan_kubelet.problems,
            "kubelet_notes": plan_kubelet.notes,
        }
