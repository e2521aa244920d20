"""Puts the hosts' turns in order, and says what the upgrade will do and what stands in its way. Pure."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Collection, Mapping, Sequence

from .._common.words import listed
from .._kube.nodes import is_control_plane
from .nodes import Json, is_cordoned, is_marked
from .turn import Turn

SHOWN = 5


@dataclass
class Entry:
    """What is known of one host."""

    turn: Turn
    release: str = ""
    new_release: str = ""
    unused_releases: Sequence[str] = ()
    containers: Sequence[str] = ()
    stops_containers: bool = False
    evicts_bare_pods: bool = False
    deletes_data: bool = False
    needs_rollback: bool = True
    driver_works: bool = True
    has_kubelet: bool = False
    in_control_plane: bool = False
    node: Json | None = None
    # Each GPU pod, with whether anything would start it again.
    pods: Mapping[str, bool] = field(default_factory=dict)
    pods_with_data: Collection[str] = ()


@dataclass
class Plan:
    lines: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # Batches of hosts. The interrupted ones go before all else, since site.yml can't be run on half a driver.
    interrupted: list[list[str]] = field(default_factory=list)
    batches: list[list[str]] = field(default_factory=list)
    # One batch, of the hosts that site.yml does not verify before their turns.
    unverified: list[list[str]] = field(default_factory=list)
    nodes: dict[str, str] = field(default_factory=dict)


def plan(
    entries: Mapping[str, Entry],
    nodes: Sequence[Json] = (),
    control_planes: int = 0,
    batch_size: int = 1,
    sole_control_plane: bool = False,
    steps: Collection[str] = ("parts", "driver"),
) -> Plan:
    """`control_planes` is the size of the inventory's group, which may name fewer than the cluster has."""
    result = Plan(nodes={name: each.node["metadata"]["name"] for name, each in entries.items() if each.node})
    if "parts" in steps:
        result.lines += ["Our parts, under running jobs:", *(_release_line(*each) for each in entries.items())]
    turns = {name: each for name, each in entries.items() if each.turn.resumed or "driver" in steps}
    result.problems = [f"{name}: {problem}" for name, each in turns.items() for problem in each.turn.problems]
    waiting = [name for name, each in turns.items() if each.turn.phase and not each.turn.resumed]
    planes = [name for name in waiting if entries[name].in_control_plane or is_control_plane(entries[name].node)]
    workers = [name for name in waiting if name not in planes]
    is_sole = max(control_planes, sum(map(is_control_plane, nodes))) == 1
    left_out = planes if is_sole and not sole_control_plane else []

    result.interrupted = _in_batches([name for name, each in turns.items() if each.turn.resumed], batch_size)
    # One control plane at a time, so that etcd keeps its quorum through a reboot.
    result.batches = _in_batches(workers, batch_size) + _in_batches([] if left_out else planes, 1)
    if "parts" not in steps:
        # A host whose driver does not work serves nobody, and its turn may be the cure.
        result.unverified = [[name for batch in result.batches for name in batch if entries[name].driver_works]]
    for number, batch in enumerate([*result.interrupted, *result.batches], 1):
        result.lines.append(f"The driver, batch {number}:")
        result.lines += [line for name in batch for line in _turn_lines(name, entries[name])]
    result.lines += [
        f"{name} keeps driver {entries[name].turn.old}: it is the sole control plane, and a reboot would take the "
        "cluster's API away. Set upgrade_sole_control_plane to true, and it goes last."
        for name in left_out
    ]
    if "driver" in steps and not (result.interrupted or waiting):
        result.lines.append("No driver changes. nvidia_driver_branch or nvidia_driver_version names another.")

    for name in (name for batch in result.batches for name in batch):
        if "parts" not in steps and entries[name].release != entries[name].new_release:
            result.problems.append(
                f"{name} has another release of our parts than this checkout, whose verification could then fail a "
                "good driver. Run without --tags, or run site.yml first."
            )
        if entries[name].turn.no_way_back and entries[name].needs_rollback:
            result.problems.append(
                f"{name} could not go back to driver {entries[name].turn.old}: {entries[name].turn.no_way_back}. "
                "Fix that, or set upgrade_require_rollback to false; a host that fails then stays out of service."
            )
    ours = {result.nodes.get(name) for name in entries}
    result.problems += [
        f"The node {node['metadata']['name']} is still out from an earlier rollout, and is not in this run. "
        "Include its host, or see that it works and uncordon it."
        for node in (nodes if result.batches else ())
        if is_cordoned(node) and is_marked(node) and node["metadata"]["name"] not in ours
    ]
    return result


def _in_batches(names: list[str], size: int) -> list[list[str]]:
    return [names[start : start + size] for start in range(0, len(names), size)]


def _release_line(name: str, entry: Entry) -> str:
    same = entry.release == entry.new_release
    change = f"{entry.release} stays" if same else f"{entry.release or 'none'} -> {entry.new_release}"
    unused = [each for each in entry.unused_releases if each != entry.new_release]
    return f"  {name}: {change}" + (f"; deletes {listed(unused, SHOWN)}" if unused else "")


def _turn_lines(name: str, entry: Entry) -> list[str]:
    turn, details = entry.turn, []
    if turn.resumed:
        details.append(f"goes on with an interrupted turn, which was {turn.phase}")
    if entry.node and is_cordoned(entry.node) and not (turn.resumed and is_marked(entry.node)):
        details.append("is cordoned already, and stays so")
    if entry.has_kubelet and not entry.node:
        details.append("has a kubelet, but is no node that the inventory's control plane knows: nothing is evicted")
    with_data = [pod for pod in entry.pods if pod in entry.pods_with_data]
    pods = {pod: has_owner for pod, has_owner in entry.pods.items() if entry.deletes_data or pod not in with_data}
    if owned := [pod for pod, has_owner in pods.items() if has_owner]:
        details.append(f"evicts {listed(owned, SHOWN)}")
    if bare := [pod for pod, has_owner in pods.items() if not has_owner]:
        verb = "evicts for good" if entry.evicts_bare_pods else "waits for"
        details.append(f"{verb} the pods without a controller: {', '.join(bare)}")
    if with_data and not entry.deletes_data:
        details.append(f"waits for the pods with an emptyDir on disk: {', '.join(with_data)}")
    elif losing := [pod for pod in with_data if pods[pod] or entry.evicts_bare_pods]:
        details.append(f"deletes the emptyDir data of {', '.join(losing)}")
    if entry.containers:
        verb = "stops, and later starts," if entry.stops_containers else "waits for"
        details.append(f"{verb} Docker's {listed(entry.containers, SHOWN)}")
    if turn.no_way_back:
        details.append(f"has no way back: {turn.no_way_back}")
    return [f"  {name}: {turn.old} -> {turn.new}", *(f"    {each}" for each in details)]
