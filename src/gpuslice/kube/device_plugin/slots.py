"""Which slots the kubelet is told of, and which of them are healthy. Pure."""

from __future__ import annotations

import itertools
from typing import Collection, Dict, Sequence

from gpuslice.kube.device_plugin.checkpoint import Holding
from gpuslice.kube.names import Json

Health = Dict[str, bool]  # by the slot's name


def plan(status: Json, holdings: Sequence[Holding], at_least: int = 0, asking: Collection[str] | None = None) -> Health:
    """One slot for each GPU. A free slot is healthy only if there is a GPU that a pod could have to itself.

    `asking` has the UIDs of the node's pods that ask for slots, or is None while they are not known.

    A slot that a pod holds keeps its name and stays healthy, even where its GPU has failed: a kubelet that restarts
    fails the holders of any other slot. So a failed GPU takes a free slot, or its holder's once that pod has ended.
    """
    cards = [card for card in status["cards"] if not card["excluded"]]
    usable = [card for card in cards if card["healthy"] and card.get("cordon") is None]
    empty = {card["uuid"] for card in usable if not card["outside_memory_mib"]}
    held = {slot for holding in holdings for slot in holding.slots}

    # By pod, since its init containers use the slots and the GPUs of its others.
    holders, placed = {holding.uid for holding in holdings}, set()
    for share in status["shares"]:
        uid = share["pod"]["uid"] if share["pod"] and share["whole"] else None
        placed.add(uid)
        # The daemon can hear of a pod before the kubelet does, which must then still find a slot for it.
        if uid is None or uid in holders or not (asking is None or uid in asking):
            empty.discard(share["card"])
    unplaced = {slot for holding in holdings if holding.uid not in placed for slot in holding.slots}
    is_open = status["mode"] in ("mixed", "whole") and not status.get("blocked")
    free = max(0, len(empty) - len(unplaced)) if is_open else 0

    names = (name for name in map("slot-{}".format, itertools.count()) if name not in held)
    spare = itertools.islice(names, max(free, max(len(cards), at_least) - len(held)))
    return {**dict.fromkeys(sorted(held), True), **{name: number < free for number, name in enumerate(spare)}}


def closed(health: Health | None, holdings: Sequence[Holding]) -> Health | None:
    """The same slots with none on offer, while the GPUs are not known."""
    held = {slot for holding in holdings for slot in holding.slots}
    return health and {name: name in held for name in health}
