"""Lets a pod's unchanged manifest be applied again. Pure.

Such an update asks to undo what the webhook wrote when the pod was created, which the API server forbids. Only that
is put back: any real change stays in the update, and is refused as it is for every pod.
"""

from __future__ import annotations

import contextlib
from typing import Callable

from gpuslice.kube import dialects, pods
from gpuslice.kube.names import CARDS, DEFAULT_SCHEDULER, NODE_LABEL, POD_ENV, SCHEDULER, SLOTS, TOLERATION, Json
from gpuslice.request import Refusal


def restore(new: Json, old: Json, table: dialects.Table, is_replaced: Callable[[str], bool]) -> None:
    spec, before = new["spec"], old["spec"]
    named = spec.get("schedulerName") or DEFAULT_SCHEDULER
    if before.get("schedulerName") in (SCHEDULER, DEFAULT_SCHEDULER) and is_replaced(named):
        spec["schedulerName"] = before["schedulerName"]
    if TOLERATION in (before.get("tolerations") or ()) and TOLERATION not in (spec.get("tolerations") or ()):
        spec["tolerations"] = [*(spec.get("tolerations") or ()), TOLERATION]
    if NODE_LABEL in (before.get("nodeSelector") or ()):
        spec["nodeSelector"] = {**(spec.get("nodeSelector") or {}), NODE_LABEL: before["nodeSelector"][NODE_LABEL]}
    labels = old["metadata"].get("labels") or {}
    for (_, container), (_, was) in zip(pods.containers(new), pods.containers(old)):
        is_marked = all(variable in (was.get("env") or ()) for variable in POD_ENV)
        if is_marked and own_env(container) == own_env(was):
            container["env"] = was["env"]
        for kind in ("limits", "requests"):
            asked, stored = ((each.get("resources") or {}).get(kind) or {} for each in (container, was))
            if asked and _became(asked, stored, labels, table):
                container["resources"][kind] = stored


def own_env(container: Json) -> list[Json]:
    ours = [variable["name"] for variable in POD_ENV]
    return [variable for variable in container.get("env") or () if variable.get("name") not in ours]


def _became(asked: Json, stored: Json, labels: Json, table: dialects.Table) -> bool:
    """A merge leaves the manifest's names beside ours, and a replacement leaves the manifest's alone."""
    same = {name: amount for name, amount in asked.items() if name in stored}
    added = {name: amount for name, amount in asked.items() if name not in (*stored, *dialects.INERT)}
    with contextlib.suppress(Refusal):
        if dialects.from_limits(asked, table) is None:
            added = {name: amount for name, amount in added.items() if name not in dialects.share_names(table)}
    if SLOTS in added:
        added[CARDS] = added.pop(SLOTS)
    with contextlib.suppress(Refusal):
        added = dialects.spread_by_label(added, labels, table)
    return all(_values(each).items() <= _values(stored).items() for each in (same, added)) and (
        _values(stored).keys() <= {*same, *added}
    )


def _values(amounts: Json) -> Json:
    return {name: dialects.parse_quantity(str(each)) for name, each in amounts.items() if name not in dialects.TOTALS}
