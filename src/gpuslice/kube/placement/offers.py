"""Rates a pod against a thousand nodes in milliseconds. Pure.

`placement.place` decides, at some 50 microseconds a container. This predicts its answer from plain numbers, with sets
of GPUs as bit masks, and a property test holds the two together.
"""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Callable, Iterable, Mapping, Sequence, Tuple

from gpuslice.placement import Room, fits, mode_for
from gpuslice.request import LOW, SPREAD, Request
from gpuslice.topology import Wiring, linked_groups

# Of the scheduler's 10. At weight 2 that stays below a preferred affinity, which the pod's owner asked for.
TOP_SCORE = 9

_LEAST = {
    "whole": Request(),
    "memory": Request(memory_mib=1),
    "memory-compute": Request(memory_mib=1, compute=1),
    LOW: Request(memory_mib=1, priority=LOW),  # which may join either kind of share
}
# Each outweighs all below it; how full the GPU and the node are adds up to 2 at most.
_LINKED, _ONE_NUMA_NODE = 6, 3

_Card = Tuple[int, int, int, int, bool]  # free MiB, free compute, its bit, its MiB, whether it has shares
# All that is read of every node, in one place in memory: how free it is, the most free and the largest MiB of a GPU,
# and for each kind of request how many GPUs that may take it are on one NUMA node, and in one NVLink group.
Gist = Tuple[float, int, int, bytes]


class Offer:
    """A node's rooms, laid out for `Demand.rate`."""

    __slots__ = ("bits", "cards", "emptiest", "free", "gist", "groups", "mode", "models", "most_free", "rooms")

    def __init__(self, rooms: Sequence[Room], mode: str) -> None:
        self.rooms = rooms = sorted(rooms, key=lambda room: room.index)
        self.mode = mode
        rows = [
            (room.free_memory_mib, room.free_compute, 1 << at, room.memory_mib, room.shares > 0)
            for at, room in enumerate(rooms)
        ]
        self.cards: dict[str, list[_Card]] = {}  # by the kind of request, fullest first
        self.emptiest: dict[str, list[_Card]] = {}
        for kind, least in _LEAST.items():
            open_to = mode in ("mixed", mode_for(least))
            cards = sorted(row for row, room in zip(rows, rooms) if open_to and fits(room, least, pod=True))
            self.cards[kind], self.emptiest[kind] = cards, cards[::-1]
        usable = [room for room in rooms if not room.unusable]
        self.most_free = max((min(room.free_memory_mib, room.memory_mib) for room in usable), default=0)
        size = sum(room.memory_mib for room in usable)
        self.free = min(1.0, sum(room.free_memory_mib for room in usable) / size) if size else 0.0
        self.models = sys.intern(repr([room.name for room in rooms]))  # a key: unlike a tuple, a text keeps its hash
        self.bits = {room.uuid.lower(): 1 << at for at, room in enumerate(rooms)}
        self.groups = _groups(tuple((room.index, room.wiring) for room in rooms))
        widths = b"".join(self.groups.widest(sum(card[2] for card in cards)) for cards in self.cards.values())
        self.gist: Gist = self.free, self.most_free, max((room.memory_mib for room in rooms), default=0), widths


class Demand:
    """A pod's requests, in the order in which they are placed. They all carry the same wishes."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._asks = [
            (
                LOW if request.priority == LOW and request.compute is None else mode_for(request),
                request.count,
                0 if request.takes_whole_cards else request.memory_mib or 0,
                0 if request.takes_whole_cards else request.memory_percent or request.compute or 0,
                0 if request.takes_whole_cards else request.compute or 0,
                sum(each.count for each in requests[: at + 1]),
            )
            for at, request in enumerate(requests)
        ]
        self._in_all = sum(request.count for request in requests)
        self._largest = self._asks[0][2]
        self._wishes = wishes = requests[0].wishes
        self._picky = wishes.picky
        self._sign = -1 if wishes.card_placement == SPREAD else 1
        self._spread_nodes = wishes.node_placement == SPREAD
        self._uuids = [uuid.lower() for uuid in wishes.uuids]
        self._not_uuids = [uuid.lower() for uuid in wishes.not_uuids]
        self._by_models: dict[str, int] = {}

    def hopes(self, nodes: Iterable[str], gists: Mapping[str, Gist]) -> dict[str, float]:
        """No less than what `rate` gives, in a fraction of its time. Nodes that surely have no room are left out."""
        spread, largest, kinds = self._sign < 0, self._largest, list(_LEAST)
        for_card = spread if self._spread_nodes else not spread and self._asks[0][0] != "whole"
        base, sign = (for_card, 1) if self._spread_nodes else (for_card + 1, -1)
        several = [(2 * kinds.index(kind), count) for kind, count, *_ in self._asks if count > 1]

        @lru_cache(maxsize=None)
        def bonus(widths: bytes) -> int:
            return base + sum(_ONE_NUMA_NODE * (widths[at] >= n) + _LINKED * (widths[at + 1] >= n) for at, n in several)

        return {
            node: (bonus(gist[3]) if several else base) + sign * gist[0] if gist else 0
            for node in nodes
            if (gist := gists.get(node)) is None or gist[1] >= largest
        }

    def allowed(self, offer: Offer) -> int:
        """The GPUs that the pod's wishes leave."""
        mask = self._by_models.get(offer.models)
        if mask is None:
            mask = sum(1 << at for at, room in enumerate(offer.rooms) if self._wishes.allows_model(room.name))
            self._by_models[offer.models] = mask
        if self._uuids:
            mask &= sum({offer.bits.get(uuid, 0) for uuid in self._uuids})
        for uuid in self._not_uuids:
            mask &= ~offer.bits.get(uuid, 0)
        return mask

    def rate(self, offer: Offer, places: Callable[[Offer], bool]) -> float | None:
        """Higher is better, and None does not fit. `places` is asked where only the wiring can tell."""
        allowed = self.allowed(offer) if self._picky else -1
        if not allowed or self._largest > offer.most_free:
            return None
        spread, rating, sure = self._sign < 0, None, True
        cards = offer.emptiest if spread else offer.cards
        for kind, count, mib, percent, compute, so_far in self._asks:
            found = mask = 0
            for free, free_compute, bit, size, used in cards[kind]:
                if free >= (mib or size * percent // 100) <= size and free_compute >= compute and bit & allowed:
                    if rating is None:
                        if self._spread_nodes:
                            rating = offer.free + (spread and (free / size if free < size else 1))
                        else:
                            rating = 1 - offer.free + (used and not spread)
                    found += 1
                    if count > 1:
                        mask |= bit
                    elif found == so_far:
                        break
            if found < count or rating is None:
                return None
            # With that many, one is left untouched whichever the containers before this one take.
            sure = sure and found >= so_far
            if count > 1:
                widths = offer.groups.widest(mask)
                near, linked = widths[0] >= count, widths[1] >= count
                if self._wishes.one_numa_node:
                    if not near:
                        return None
                    sure = sure and so_far == count
                rating += _ONE_NUMA_NODE * near + _LINKED * linked
        return rating if sure or self._fits_together(offer, allowed, places) else None

    def _fits_together(self, offer: Offer, allowed: int, places: Callable[[Offer], bool]) -> bool:
        """Plays through the placing of containers that may compete for the same GPUs."""
        if any(ask[0] == LOW for ask in self._asks):
            return places(offer)
        sign = self._sign
        taken: dict[int, tuple[str, int, int]] = {}
        for kind, count, mib, percent, compute, so_far in self._asks:
            fitting = []
            for free, free_compute, bit, size, _ in offer.cards[kind]:
                other, memory, percents = taken.get(bit) or (kind, 0, 0)
                need, left, left_compute = mib or size * percent // 100, free - memory, free_compute - percents
                if left >= need <= size and left_compute >= compute and bit & allowed and other == kind:
                    fitting.append((sign * left, sign * left_compute, bit, memory + need, percents + compute))
            if len(fitting) < count:
                return False
            if count > 1 and (self._wishes.one_numa_node or (len(fitting) > count and so_far < self._in_all)):
                return places(offer)
            for _, _, bit, memory, percents in sorted(fitting)[:count]:
                taken[bit] = "" if kind == "whole" else kind, memory, percents
        return True


def scores(ratings: Mapping[str, float]) -> dict[str, int]:
    """On the scheduler's coarse scale, where the best stay ahead however small their lead."""
    best, worst = max(ratings.values(), default=0), min(ratings.values(), default=0)
    scale = (TOP_SCORE - 2) / (best - worst or 1)
    return {node: TOP_SCORE if rating == best else int((rating - worst) * scale) for node, rating in ratings.items()}


class _Groups:
    """The NUMA nodes and the NVLink groups, as masks. Nodes that are wired alike share one, and so its answers."""

    def __init__(self, cards: tuple[tuple[int, Wiring], ...]) -> None:
        bits = {index: 1 << at for at, (index, _) in enumerate(cards)}
        numa_nodes = {wiring.numa_node for _, wiring in cards}
        self._near = [sum(bits[index] for index, wiring in cards if wiring.numa_node == node) for node in numa_nodes]
        self._linked = [sum(bits[index] for index in group) for group in linked_groups(cards)]
        self.widest = lru_cache(maxsize=1 << 12)(self._widest)

    def _widest(self, mask: int) -> bytes:
        """The most of these GPUs that one NUMA node has, and one NVLink group."""
        counts = ([bin(group & mask).count("1") for group in groups] for groups in (self._near, self._linked))
        return bytes(max(each, default=0) for each in counts)


_groups = lru_cache(maxsize=256)(_Groups)
