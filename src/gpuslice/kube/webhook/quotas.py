"""Keeps a pod from passing a namespace's GPU quota under another resource name. Pure."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterable, Sequence

from gpuslice.kube import selection
from gpuslice.kube.dialects import Table, parse_quantity
from gpuslice.kube.names import CARDS, SLOTS, TOTAL_COMPUTE, TOTAL_MEMORY, Json
from gpuslice.request import Refusal, Request

_TOTALS = frozenset((TOTAL_MEMORY, TOTAL_COMPUTE))
_KNOWN_SCOPES = ("PriorityClass", "Terminating", "NotTerminating")


@dataclass(frozen=True)
class Quota:
    namespace: str
    name: str
    counts: frozenset[str]  # the resource names that Kubernetes charges to it
    hami_counts: frozenset[str]  # those that only HAMi's scheduler did
    scopes: tuple[Json, ...]

    @property
    def counts_totals(self) -> bool:
        return not self.counts.isdisjoint(_TOTALS)


def read(quota: Json, table: Table) -> Quota | None:
    """None for one that is not about GPUs."""
    spec = quota.get("spec") or {}
    hard = spec.get("hard") or {}
    counts = frozenset(name for name in (*table, *_TOTALS) if f"requests.{name}" in hard)
    hami_counts = frozenset(name for name, resource in table.items() if resource.hami and f"limits.{name}" in hard)
    rules = [{"scopeName": scope, "operator": "Exists"} for scope in spec.get("scopes") or ()]
    rules += (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
    scopes = tuple({**rule, "key": rule["scopeName"]} for rule in rules)
    meta = quota["metadata"]
    return Quota(meta["namespace"], meta["name"], counts, hami_counts, scopes) if counts or hami_counts else None


def over(spec: Json, quotas: Iterable[Quota]) -> list[Quota]:
    """Those whose scopes take the pod in, or may."""
    traits = {"Terminating" if spec.get("activeDeadlineSeconds") else "NotTerminating": ""}
    if spec.get("priorityClassName"):
        traits["PriorityClass"] = spec["priorityClassName"]
    return [
        quota
        for quota in quotas
        if selection.meets((rule for rule in quota.scopes if rule["key"] in _KNOWN_SCOPES), traits)
    ]


def check(container: Json, written: set[str], request: Request, quotas: Sequence[Quota], table: Table) -> None:
    """Refuses a container that no quota over it would count. `written` has its limits' names before we changed any."""
    limits = container["resources"]["limits"]
    names = {name for name in limits if name in table}
    counted = {name for quota in quotas for name in quota.counts} - _TOTALS
    # A name that is set to 0 asks for nothing, and is charged nothing.
    charged = {table[name].field for name in names & counted if parse_quantity(str(limits[name]))}
    if request.whole:
        is_counted = "count" in charged
    else:
        needed = {"memory_mib" if request.memory_mib else "memory_percent"}
        if request.compute and any(table[name].field == "compute" for name in counted):
            needed.add("compute")
        # A quota does not multiply memory by the number of GPUs.
        is_counted = needed <= charged and request.count == 1 and counted.isdisjoint(written - names)
    if is_counted or names == {SLOTS}:
        return
    totals = [quota.scopes for quota in quotas if TOTAL_MEMORY in quota.counts]
    for quota in quotas:
        limited = sorted(quota.hami_counts | (quota.counts - _TOTALS))
        if limited and not any(
            scopes == quota.scopes or all(rule["key"] in _KNOWN_SCOPES for rule in scopes) for scopes in totals
        ):
            raise Refusal(
                f"Container {container.get('name')} asks for {', '.join(sorted(written & table.keys()))}. The quota "
                f"{quota.name} limits {', '.join(limited)}, and would not count that. Have an administrator add "
                f"requests.{TOTAL_MEMORY} to the quota, which counts GPUs under every name."
            )


def check_without_totals(quotas: Sequence[Quota]) -> None:
    """For a pod that asks for nvidia.com/gpu alone, and whose scheduler would look for our totals on the nodes."""
    if not any(SLOTS in quota.counts for quota in quotas):
        for quota in filter(lambda quota: quota.counts_totals, quotas):
            raise Refusal(
                f"gpuslice does not place this pod, so the quota {quota.name} would not count its {SLOTS}. Have an "
                f"administrator add requests.{SLOTS} to the quota, or ask for {CARDS} and name no scheduler."
            )
