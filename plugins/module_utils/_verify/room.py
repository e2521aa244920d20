"""Decides what verification may take, from the daemon's account of what is free."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping

from .cards import Card
from .judge import CONTEXT_MIB

Status = Mapping[str, Any]  # `gpuslice status --json`

NAME_PREFIX = "gpuslice-verify-"
NAMESPACE = "gpuslice-system"  # of the pod: it allows hostPath, and has no tenant's quota or policies
SMALL_MIB = 256  # for a container that only looks: it makes no context


@dataclass(frozen=True)
class Share:
    """What a check asks for on one GPU. With no memory, the whole GPU."""

    memory_mib: int | None = None
    compute: int | None = None

    def variables(self, uuid: str) -> dict[str, str]:
        variables = {"NVIDIA_VISIBLE_DEVICES": uuid}
        if self.memory_mib is None:
            variables["GPU_IDX"] = uuid  # naming a GPU without a cap would reserve nothing
        else:
            variables["GPUSLICE_MEMORY"] = f"{self.memory_mib}MiB"
        if self.compute:
            variables["GPUSLICE_COMPUTE"] = str(self.compute)
        return variables

    def options(self, uuid: str) -> list[str]:
        """For `gpuslice run`."""
        return [f"--gpu={uuid}", f"--memory={self.memory_mib}MiB", *[f"--compute={self.compute}"] * bool(self.compute)]


def least_share(mode: str, memory_mib: int) -> Share:
    """The least that a node in this mode grants, with that much memory."""
    return Share() if mode == "whole" else Share(memory_mib, 1 if mode == "memory-compute" else None)


def room_of(card: Card, status: Status) -> Mapping[str, Any] | None:
    return next((room for room in status["cards"] if room["uuid"] == card.uuid), None)


def withheld(card: Card, status: Status) -> str:
    """Why the daemon grants nothing on a GPU that NVML can use. That is a fault, unlike a busy GPU."""
    room = room_of(card, status)
    if room and room["healthy"]:
        return ""
    cause = (room or {}).get("problem") or status.get("error") or "it does not list it"
    return f"The daemon withholds the GPU ({cause}). See `journalctl -u gpuslice`."


def lack_of_room(card: Card, status: Status, share: Share) -> str:
    room = room_of(card, status)
    if share.memory_mib is None or room is None:
        return in_use(card, status) or _used_outside(card, status)
    # With less really free than this, the GPU would run out before the cap does.
    free = max(0, min(room["free_memory_mib"], card.free_memory_mib - CONTEXT_MIB))
    if free < share.memory_mib:
        return f"the GPU is busy: the check needs {share.memory_mib} MiB, and {free} MiB can be spared"
    if room["free_compute"] < (share.compute or 0):
        return f"the GPU is busy: the check needs {share.compute}% of its compute, and {room['free_compute']}% is free"
    return ""


def in_use(card: Card, status: Status) -> str:
    """A tenant that holds a share and is idle counts: it may start at any moment."""
    shares = sum(share["card"] == card.uuid for share in status["shares"])
    if shares or card.processes:
        return f"the GPU is busy (shares: {shares}, processes: {card.processes or 0}), and the check needs it alone"
    # pynvml lists processes through a call that old drivers lack. Their memory still shows.
    return _used_outside(card, status) if card.processes is None else ""


def _used_outside(card: Card, status: Status) -> str:
    mib = (room_of(card, status) or {}).get("outside_memory_mib")
    return f"the GPU is busy ({mib} MiB are in use outside any share), and the check needs it alone" if mib else ""


def no_ceiling(card: Card, status: Status) -> str:
    policy = (room_of(card, status) or {}).get("policy", "fixed")
    return "" if policy == "fixed" else f"under the policy '{policy}' a share alone on a GPU is not held to its cap"


def pod_share(cards: list[Card], status: Status) -> Share | None:
    """A request that the scheduler can place on this node now, where the two kinds of pod never share a GPU."""
    for card in cards:
        pods = [share for share in status["shares"] if share["card"] == card.uuid and share["kind"] == "pod"]
        share = least_share(status["mode"], SMALL_MIB)
        if status["mode"] == "mixed" and any(pod["compute"] for pod in pods):
            share = Share(SMALL_MIB, 1)
        room = room_of(card, status)
        if (
            room
            and room["healthy"]
            and not (room["excluded"] or room.get("cordon"))
            and not lack_of_room(card, status, share)
        ):
            return share
    return None
