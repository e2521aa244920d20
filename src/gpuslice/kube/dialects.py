"""Reads a container's resource limits, in any dialect, as one request."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Mapping

from gpuslice.kube.names import CARDS, SLOTS, TOTAL_COMPUTE, TOTAL_MEMORY
from gpuslice.request import MAX_CARDS, Refusal, Request
from gpuslice.units import MIB

OUR_PREFIX = "gpuslice.io/"
_COUNT_LABEL = "aliyun.com/gpu-count"
_COUNTED_MEMORY = "aliyun.com/gpu-mem"
GIB = 1 << 30
# Far beyond any GPU, and below what a suffix on a name that already counts MiB or GiB gives ("gpumem: 2Gi").
MAX_MEMORY_BYTES = 1 << 40


@dataclass(frozen=True)
class Resource:
    """What one resource name means."""

    field: str  # of Request
    unit: int = 1  # bytes, for memory
    hami: bool = False  # a share that names no memory takes all of it
    native: bool = False  # zero is an error. Under the other systems, it is the same as leaving the name out


Table = Mapping[str, Resource]

RESOURCES: Table = {
    CARDS: Resource("count", native=True),
    "gpuslice.io/memory": Resource("memory_mib", native=True),
    "gpuslice.io/compute": Resource("compute", native=True),
    _COUNTED_MEMORY: Resource("memory_mib", GIB),
    "aliyun.com/gpu-compute": Resource("compute"),
    "aliyun.com/gpu-core.percentage": Resource("compute"),
    "aliyun.com/gpu": Resource("count"),
    "daliqc.cn/gpu-memory": Resource("memory_mib", MIB),
    "daliqc.cn/gpu-core.percentage": Resource("compute"),
    SLOTS: Resource("count"),
    "nvidia.com/gpumem": Resource("memory_mib", MIB, hami=True),
    "nvidia.com/gpumem-percentage": Resource("memory_percent", hami=True),
    "nvidia.com/gpucores": Resource("compute", hami=True),
}
HAMI_PRIORITY = "nvidia.com/priority"
TOTALS = (TOTAL_MEMORY, TOTAL_COMPUTE)
INERT = (*TOTALS, HAMI_PRIORITY)  # these ask for no GPU

_NAME = re.compile(r"[a-z0-9.-]+/[A-Za-z0-9._-]+")
_QUANTITY = re.compile(r"([+-]?(?:[0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40}))(?:[eE]([+-]?[0-9]{1,2})|([A-Za-z]{0,2}))")
_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}


def with_aliases(aliases: Mapping[str, str]) -> Table:
    """The table, plus a site's own names, each of which means the same as a built-in one.

    Alibaba's plugin can be set to count MiB. So its name for memory may stand for "MiB".
    """
    aliases = dict(aliases)
    unit = aliases.pop(_COUNTED_MEMORY, "GiB")
    if unit not in ("MiB", "GiB"):
        raise Refusal(f"{_COUNTED_MEMORY} stands for {unit!r}. It can only stand for its unit: write MiB or GiB.")
    table = {**RESOURCES, _COUNTED_MEMORY: Resource("memory_mib", MIB if unit == "MiB" else GIB)}
    for alias, name in aliases.items():
        if alias in RESOURCES or alias in INERT or not _NAME.fullmatch(alias):
            raise Refusal(f"{alias!r} cannot be an alias. Use a new name with a domain, such as example.com/vram.")
        if name not in RESOURCES:
            raise Refusal(f"The alias {alias} means {name!r}, which is unknown. Use one of: {', '.join(RESOURCES)}.")
    return {**table, **{alias: table[name] for alias, name in aliases.items()}}


def share_names(table: Table) -> list[str]:
    """The names that no kubelet advertises."""
    return sorted(name for name in (*table, *INERT) if name != SLOTS)


@lru_cache(maxsize=1024)
def parse_quantity(text: str) -> Fraction | None:
    """The exact value of a Kubernetes quantity, or None if it is not one."""
    match = _QUANTITY.fullmatch(text.strip())
    if match is None:
        return None
    number, exponent, suffix = match.groups()
    scale = Fraction(10) ** int(exponent) if exponent else _SUFFIXES.get(suffix)
    return None if scale is None else Fraction(number) * scale


def from_limits(limits: Mapping[str, object], table: Table = RESOURCES) -> Request | None:
    """The request in a container's `resources.limits`, or None if it asks for no GPU."""
    values: dict[str, int] = {}
    written: dict[str, str] = {}
    hami = False
    for name in sorted(limits):
        resource = table.get(name)
        if resource is None:
            _refuse_misspelt(name, table)
            continue
        hami = hami or resource.hami
        if not resource.native and name != SLOTS and parse_quantity(str(limits[name])) == 0:
            continue
        text = f"{name}: {limits[name]}"
        value = _value(name, resource, str(limits[name]))
        if resource.field == "memory_percent":
            value = min(value, 100)  # as HAMi does
        if values.setdefault(resource.field, value) != value:
            raise Refusal(f"{written[resource.field]} and {text} disagree. Keep one of them.")
        written.setdefault(resource.field, text)

    # Charts commonly write `nvidia.com/gpu: 0` to say "no card", and HAMi then overlooks its own caps.
    if values.get("count") == 0 and CARDS not in limits:
        if all(table[name].hami or table[name].field == "count" for name in limits if name in table):
            return None
    elif not values and not hami:
        return None
    if "memory_mib" in values and "memory_percent" in values:
        del values["memory_percent"]  # as HAMi does
    if "memory_mib" not in values and hami:
        values.setdefault("memory_percent", 100)

    request = Request(
        count=values.get("count", 1),
        memory_mib=values.get("memory_mib"),
        memory_percent=values.get("memory_percent"),
        compute=values.get("compute"),
        whole=set(values) == {"count"},
        memory_name=written.get("memory_mib") or written.get("memory_percent", ""),
        compute_name=written.get("compute", ""),
        cards_name=written.get("count", ""),
    )
    request.check()
    return request


def spread_by_label(limits: dict[str, str], labels: Mapping[str, str], table: Table = RESOURCES) -> dict[str, str]:
    """Alibaba's label splits a container's memory evenly over GPUs. A label can be edited, so it becomes limits."""
    if _COUNT_LABEL not in labels or not parse_quantity(str(limits.get(_COUNTED_MEMORY))):
        return limits
    label = f"The label {_COUNT_LABEL}: {labels[_COUNT_LABEL]!r:.80}"
    count = int(labels[_COUNT_LABEL]) if re.fullmatch("[0-9]{1,4}", labels[_COUNT_LABEL]) else 0
    if not 1 <= count <= MAX_CARDS:
        raise Refusal(f"{label} is not a number of GPUs. Write 1 to {MAX_CARDS}.")
    for name in limits:
        if name != _COUNTED_MEMORY and name in table and table[name].field != "compute":
            raise Refusal(f"{label} splits {_COUNTED_MEMORY} over GPUs, and cannot go with {name}. Keep one of them.")
    mib = _value(_COUNTED_MEMORY, table[_COUNTED_MEMORY], str(limits[_COUNTED_MEMORY]))
    others = {name: amount for name, amount in limits.items() if name != _COUNTED_MEMORY}
    return {**others, CARDS: str(count), "gpuslice.io/memory": f"{mib // count}Mi"}


def supplied(request: Request, pod_mib: int, labels: Mapping[str, str], table: Table) -> dict[str, str]:
    """The variables that the dialect's own system would set in the container. The daemon fills in the braces."""
    names = f"{request.memory_name} {request.compute_name}"
    if _COUNTED_MEMORY in names or (_COUNT_LABEL in labels and request.memory_mib):
        size = table[_COUNTED_MEMORY].unit
        unit = "MiB" if size == MIB else "GiB"
        return {
            "ALIYUN_COM_GPU_MEM_CONTAINER": f"{{memory_{unit.lower()}}}",
            "ALIYUN_COM_GPU_MEM_POD": str(pod_mib * MIB // size),
            "ALIYUN_COM_GPU_MEM_DEV": f"{{gpu_memory_{unit.lower()}}}",
            "ALIYUN_COM_GPU_MEM_UNIT": unit,
            "ALIYUN_COM_GPU_MEM_IDX": "{indexes}",
        }
    if "nvidia.com/" in names:
        limits = {f"CUDA_DEVICE_MEMORY_LIMIT_{number}": "{memory_mib}m" for number in range(request.count)}
        return {**limits, "CUDA_DEVICE_SM_LIMIT": "{compute}"}
    return {}


def _refuse_misspelt(name: str, table: Table) -> None:
    if name.startswith(OUR_PREFIX) and name not in INERT:
        ours = [known for known in table if known.startswith(OUR_PREFIX)]
        nearest = difflib.get_close_matches(name, ours, n=1, cutoff=0)[0]
        raise Refusal(f"{name} is not a resource of gpuslice. Did you mean {nearest}?")


def _value(name: str, resource: Resource, text: str) -> int:
    number = parse_quantity(text)
    if number is None:
        raise Refusal(f"{name}: {text:.80} is not a quantity. Write a number, such as 30 or 2Gi.")
    if resource.field == "memory_mib":
        return _mib(name, resource.unit, text, number)
    if number.denominator != 1:
        what = "GPUs; for part of one, set gpuslice.io/memory" if resource.field == "count" else "percent, such as 30"
        raise Refusal(f"{name}: {text} is a fraction. Ask for a whole number of {what}.")
    return int(number)


def _mib(name: str, unit: int, text: str, number: Fraction) -> int:
    size = number * unit
    if MIB <= size <= MAX_MEMORY_BYTES and number.denominator == 1:
        return int(size // MIB)
    found = "less than 1MiB" if size < MIB else "more than 1TiB" if size > MAX_MEMORY_BYTES else "a fraction"
    counts, example = {1: ("bytes", "2Gi"), MIB: ("MiB", "2048"), GIB: ("GiB", "2")}[unit]
    fix = f"For 2GiB, write {example}."
    if (name, unit) == (_COUNTED_MEMORY, GIB) and size > MAX_MEMORY_BYTES:
        fix += f" A site that counts MiB sets device_plugin_resource_aliases: {{{name}: MiB}}."
    raise Refusal(f"{name}: {text} is {found}, since this name counts whole {counts}. {fix}")
