"""What passes between a node's daemon and the cluster: the pods that go down, and the report that comes up."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Collection, Iterable, Mapping

from gpuslice.kube import dialects
from gpuslice.kube.names import CCSE_MODE_LABEL, CORDON_PREFIX, MODE_LABEL, Json
from gpuslice.kube.pods import MALFORMED, GpuPod, grant_from_json, grant_to_json
from gpuslice.placement import Grant, Room
from gpuslice.request import MAX_CARDS, Refusal
from gpuslice.topology import Wiring

VERSION = 1
# All annotations of a node together may take 256 KiB.
MAX_BYTES = 200 << 10
EXCLUDED = "is excluded"  # by the operator, which is no failure

_CCSE_MODES = {"egpu": "memory", "core_mem": "memory-compute"}


@dataclass(frozen=True)
class Report:
    """A node's mode, the room that its ledger leaves, and the pods' containers that the ledger already counts."""

    mode: str
    rooms: tuple[Room, ...]
    counted: frozenset[tuple[str, str]]  # pod UID, container
    empty: tuple[Room, ...]
    shares: tuple[tuple[str, Grant], ...]  # each with its pod's UID, or ""
    spill_limit_mib: int = 0
    spills: tuple[tuple[str, int], ...] = ()  # of those among the shares that have one

    def rooms_without(self, uids: Collection[str]) -> tuple[Room, ...]:
        staying = [share for share in self.shares if share[0] not in uids]
        return self.rooms if len(staying) == len(self.shares) else _filled(self.empty, staying)


def mode_from_labels(labels: Mapping[str, str]) -> str | None:
    """None leaves the mode to the host's own configuration."""
    return labels.get(MODE_LABEL) or _CCSE_MODES.get(labels.get(CCSE_MODE_LABEL, ""))


def cordons(annotations: Mapping[str, str]) -> dict[str, str]:
    """The reason for each GPU, by UUID, that `kubectl gpuslice` has cordoned."""
    return {key[len(CORDON_PREFIX) :]: text for key, text in annotations.items() if key.startswith(CORDON_PREFIX)}


def for_daemon(pods: Iterable[GpuPod], table: dialects.Table = dialects.RESOURCES) -> list[Json]:
    """Caps always come from the limits. A grant only says which GPUs to try first."""
    return [
        {
            "uid": pod.uid,
            "namespace": pod.namespace,
            "name": pod.name,
            "containers": {name: _claim(pod, name, table) for name in pod.requests},
        }
        for pod in sorted(pods, key=lambda pod: pod.uid)
    ]


def write(status: Json) -> str:
    """The daemon's status as an annotation. Measured use is left out, so that a steady node writes nothing."""
    if status.get("error"):
        return write_error(status["error"])
    blocked = status.get("blocked")
    text = _dump(
        **({"error": blocked["message"][:1000], "reason": blocked["reason"]} if blocked else {}),
        mode=status["mode"],
        memory_overcommit=status["memory_overcommit"],
        compute_overcommit=status["compute_overcommit"],
        spill_limit_mib=status.get("spill_limit_mib", 0),
        cards=[_card(card) for card in status["cards"]],
        shares=[_share(share) for share in status["shares"]],
    )
    if len(text) > MAX_BYTES:
        return write_error(f"{len(status['shares'])} shares are more than a report of {MAX_BYTES >> 10}KiB holds.")
    return text


def write_error(cause: str) -> str:
    return _dump(error=cause[:1000])


def read(text: str | None) -> Report:
    """Raises `Refusal` with the reason why the node can take no pod."""
    if not text:
        raise Refusal("Its device plugin has not reported yet.")
    try:
        data = json.loads(text)
        if data["version"] != VERSION:
            raise Refusal(f"Its report has version {data['version']}, not {VERSION}. Run site.yml on all hosts.")
        if data.get("error"):
            raise Refusal(str(data["error"]))
        return _parse(data)
    except MALFORMED as error:
        raise Refusal(f"Its report is unreadable ({error!r:.200}). See the log of its device plugin.") from error


def _claim(pod: GpuPod, name: str, table: dialects.Table) -> Json:
    cards = [grant.card for grant in pod.grants.get(name, ())] or None
    turns = {container: request.to_json() for container, (owner, request) in pod.turns.items() if owner == name}
    pod_mib = sum(each.count * (each.memory_mib or 0) for each in pod.requests.values())
    more = {"turns": turns, "env": dialects.supplied(pod.requests[name], pod_mib, pod.labels, table)}
    return {
        "request": pod.requests[name].to_json(),
        "cards": cards,
        **{key: each for key, each in more.items() if each},
    }


def _dump(**fields: object) -> str:
    return json.dumps({"version": VERSION, **fields}, separators=(",", ":"))


def _card(card: Json) -> Json:
    problem = EXCLUDED if card["excluded"] else "" if card["healthy"] else card["problem"] or "is unhealthy"
    cordoned = (
        {"unusable": card["unusable"], "cordoned": True} if card.get("cordon") is not None and not problem else {}
    )
    return {
        **{key: card[key] for key in ("index", "uuid", "name", "memory_mib", "outside_memory_mib")},
        **{key: card[key] for key in ("numa_node", "links") if card.get(key) not in (None, [], ())},
        "unusable": problem,
        **cordoned,
    }


def _share(share: Json) -> Json:
    pod = share["pod"] and {key: share["pod"][key] for key in ("uid", "container")}
    uncapped = {"uncapped": True} if share.get("uncapped") else {}
    return {**grant_to_json(share), "pod": pod, **uncapped}


def _parse(data: Json) -> Report:
    """Whatever this returns, the extender computes with. So a wrong value fails here, for its node alone."""
    if len(data["cards"]) > MAX_CARDS:
        raise ValueError(f"more than {MAX_CARDS} GPUs")
    empty = tuple(_room(card, data) for card in data["cards"])
    if not len(empty) == len({room.index for room in empty}) == len({room.uuid for room in empty}):
        raise ValueError("two GPUs have the same index or UUID")
    shares = tuple((share["pod"]["uid"] if share["pod"] else "", grant_from_json(share)) for share in data["shares"])
    counted = frozenset((share["pod"]["uid"], share["pod"]["container"]) for share in data["shares"] if share["pod"])
    spills = tuple((uid, grant.spill_mib) for uid, grant in shares if grant.spill_mib)
    limit = int(data.get("spill_limit_mib", 0))
    return Report(str(data["mode"]), _filled(empty, shares), counted, empty, shares, limit, spills)


def _room(card: Json, data: Json) -> Room:
    numa_node = None if card.get("numa_node") is None else int(card["numa_node"])
    room = Room.empty(
        int(card["index"]),
        str(card["uuid"]),
        int(card["memory_mib"]),
        outside_memory_mib=int(card["outside_memory_mib"]),
        memory_overcommit=float(data["memory_overcommit"]),
        compute_overcommit=float(data["compute_overcommit"]),
        unusable=str(card["unusable"] or ""),
        name=str(card["name"]),
        wiring=Wiring(numa_node, tuple((int(peer), int(n)) for peer, n in card.get("links", ()))),
    )
    if not all(0 <= mib < 1 << 40 for mib in (room.memory_mib, room.outside_memory_mib, room.free_memory_mib)):
        raise ValueError(f"GPU {room.index} has an impossible size")
    return room


def _filled(empty: Iterable[Room], shares: Iterable[tuple[str, Grant]]) -> tuple[Room, ...]:
    rooms = {room.uuid: room for room in empty}
    for uid, grant in shares:
        if grant.card in rooms:
            rooms[grant.card] = rooms[grant.card].take(grant, pod=bool(uid))
    return tuple(rooms.values())
