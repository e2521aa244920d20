"""The upgrade's decisions, as filters. Internal to this collection."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, Callable, Mapping, Sequence

from ..module_utils._host.snapshot import Host
from ..plugin_utils._host.facts import Platform, platform
from ..plugin_utils._upgrade import turn as upgrade_turn
from ..plugin_utils._upgrade.nodes import Json
from ..plugin_utils._verify.failures import causes


def turn(host: Host, overrides: Platform, variables: Json, record: Json | None, file: str) -> dict[str, Any]:
    return asdict(upgrade_turn.turn(host, platform(host, overrides), variables, record, file))


def with_offers(found: Json, lacking: Sequence[str]) -> Json:
    return vars(upgrade_turn.with_offers(upgrade_turn.Turn(**found), lacking))


def batches(hostvars: Mapping[str, Any], which: str) -> dict[str, Any]:
    """A play's `hosts` and `serial`. Before the plan is made, as for --list-tasks, there are none."""
    found = hostvars["localhost"].get("_upgrade_plan", {}).get(which, []) if hostvars else []
    return {"hosts": [name for batch in found for name in batch] or ["!all"], "serial": list(map(len, found)) or [1]}


def merged_workloads(earlier: Sequence[Json], now: Sequence[Json]) -> list[Json]:
    """The earlier counts stand: an interrupted drain has lowered them since."""
    return list({each["path"]: each for each in [*now, *earlier]}.values())


def cause(failure: Json) -> str:
    return " ".join(causes(failure))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "upgrade_turn": turn,
            "upgrade_with_offers": with_offers,
            "upgrade_cause": cause,
            "upgrade_batches": batches,
            "upgrade_workloads": merged_workloads,
        }
