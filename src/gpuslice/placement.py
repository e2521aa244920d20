"""Chooses the GPUs for a request. Pure: the daemon and the scheduler's extender decide with the same code."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Mapping, Sequence

from gpuslice.request import ALL, LOW, MAX_CAPPED_CARDS, NORMAL, SPREAD, Refusal, Request
from gpuslice.topology import Wiring, closest
from gpuslice.units import format_mib

MODES = ("mixed", "memory", "memory-compute", "whole")
_MODE_TAKES = {"memory": "memory-only shares", "memory-compute": "shares with a compute cap", "whole": "whole GPUs"}
_UNWIRED = Wiring()


@dataclass(frozen=True)
class Grant:
    """What one request gets on one GPU."""

    card: str  # UUID
    memory_mib: int
    compute: int | None = None
    whole: bool = False
    priority: str = NORMAL
    spill_mib: int = 0


@dataclass(frozen=True)
class Room:
    """What is left of one GPU. Start from `Room.empty` and `take` each grant on it."""

    index: int
    uuid: str
    memory_mib: int
    free_memory_mib: int
    free_compute: int = 100
    outside_memory_mib: int = 0
    unusable: str = ""  # why nothing may land here, worded to follow "GPU 0 "
    shares: int = 0
    held_whole: bool = False
    memory_only_pods: int = 0
    capped_pods: int = 0
    name: str = ""  # the model
    wiring: Wiring = _UNWIRED

    @classmethod
    def empty(
        cls,
        index: int,
        uuid: str,
        memory_mib: int,
        *,
        outside_memory_mib: int = 0,
        memory_overcommit: float = 1.0,
        compute_overcommit: float = 1.0,
        unusable: str = "",
        name: str = "",
        wiring: Wiring = _UNWIRED,
    ) -> Room:
        # The epsilon keeps 100 * 1.15 from rounding down to 114.
        free = max(0, int(memory_mib * memory_overcommit + 1e-6) - outside_memory_mib)
        free_compute = int(100 * compute_overcommit + 1e-6)
        return cls(index, uuid, memory_mib, free, free_compute, outside_memory_mib, unusable, name=name, wiring=wiring)

    def take(self, *grants: Grant, pod: bool = False) -> Room:
        """The room that is left once `grants` are on this GPU."""
        memory, compute, whole = self.free_memory_mib, self.free_compute, self.held_whole
        memory_only, capped = self.memory_only_pods, self.capped_pods
        for grant in grants:
            if grant.whole:
                memory, compute, whole = 0, 0, True
            elif grant.compute is None:
                memory -= grant.memory_mib
                memory_only += pod and grant.priority != LOW
            else:
                memory, compute = memory - grant.memory_mib, compute - grant.compute
                capped += pod
        return Room(  # in half the time of `replace`, which counts at 20,000 shares
            self.index,
            self.uuid,
            self.memory_mib,
            max(0, memory),
            max(0, compute),
            self.outside_memory_mib,
            self.unusable,
            self.shares + len(grants),
            whole,
            memory_only,
            capped,
            self.name,
            self.wiring,
        )


def place(
    rooms: Sequence[Room],
    request: Request,
    mode: str = "mixed",
    *,
    pod: bool = False,
    prefer: Sequence[str] = (),
    spill_room_mib: int | None = None,
) -> tuple[Grant, ...]:
    """One grant for each GPU of the request, or a `Refusal` with the reason.

    GPUs that the request leaves open are those in `prefer` (UUIDs) if they fit. Otherwise several GPUs are the best
    linked, and among equals the fullest, which keeps others free for large requests; `spread` takes the emptiest.
    `spill_room_mib` is the host memory that is left for spill, if that is to be checked.
    """
    request.check()
    _check_mode(request, mode)
    if not rooms:
        raise Refusal(f"{_asked(request)} needs a GPU, and this host has none. Check the driver with nvidia-smi.")
    if request.cards:
        chosen = _named(rooms, request)
        for room in chosen:
            if not fits(room, request, pod=pod):
                raise Refusal(f"{_misfit(room, request)} {_way_out(rooms, chosen, room, request, pod)}")
    else:
        rooms = _wished(rooms, request)
        fitting = [room for room in rooms if fits(room, request, pod=pod)]
        if len(fitting) < request.count:
            raise Refusal(_too_few(rooms, fitting, request))
        chosen = sorted(_choose(fitting, request, prefer), key=lambda room: room.index)
    whole = request.takes_whole_cards
    if not whole and len(chosen) > MAX_CAPPED_CARDS:
        raise Refusal(f"Caps are asked on {len(chosen)} GPUs. Ask for at most {MAX_CAPPED_CARDS}, or for whole GPUs.")
    if spill_room_mib is not None and request.spill_mib * len(chosen) > max(0, spill_room_mib):
        each = f" for each of {len(chosen)} GPUs" * (len(chosen) > 1)
        raise Refusal(
            f"{request.spill_name or f'A spill of {format_mib(request.spill_mib)}'}{each} does not fit: "
            f"{format_mib(max(0, spill_room_mib))} of the host's memory is left for spill. "
            "Ask for less, or have the host's operator raise gpuslice_spill_percent."
        )
    return tuple(_grant(room.uuid, room.memory_mib, request) for room in chosen)


def _grant(uuid: str, card_mib: int, request: Request) -> Grant:
    if request.takes_whole_cards:
        return Grant(uuid, card_mib, whole=True)
    return Grant(uuid, request.memory_on(card_mib), request.compute, False, request.priority, request.spill_mib)


def part_of(grants: Sequence[Grant], request: Request, card_mib: Mapping[str, int]) -> tuple[Grant, ...]:
    """What a request gets of the grants for one that covers it."""
    return tuple(
        _grant(grant.card, card_mib[grant.card], request) if grant.card in card_mib and not grant.whole else grant
        for grant in grants[: request.count]
    )


def fits(room: Room, request: Request, *, pod: bool = False) -> bool:
    if room.unusable or room.held_whole:
        return False
    if request.takes_whole_cards:
        return room.shares == 0 and room.outside_memory_mib == 0
    # A pod with no compute cap would take the capped ones' time, unless it gives way to them.
    if pod and (room.memory_only_pods if request.compute else request.priority != LOW and room.capped_pods):
        return False
    memory = request.memory_on(room.memory_mib)
    return memory <= min(room.memory_mib, room.free_memory_mib) and (request.compute or 0) <= room.free_compute


def names_card(name: str, index: int, uuid: str) -> bool:
    """Whether `name` is the GPU's index, its UUID or, as CUDA allows, the start of its UUID."""
    name = name.strip().lower()
    return name in (str(index), uuid.lower()) or (name.startswith("gpu-") and uuid.lower().startswith(name))


def mode_for(request: Request) -> str:
    """The mode, besides `mixed`, that takes the request."""
    return "whole" if request.takes_whole_cards else "memory" if request.compute is None else "memory-compute"


def _wished(rooms: Sequence[Room], request: Request) -> Sequence[Room]:
    wishes = request.wishes
    if not wishes.picky:
        return rooms
    wished = [room for room in rooms if wishes.allows_model(room.name) and wishes.allows_uuid(room.uuid)]
    if len(wished) < request.count:
        found = ", ".join(f"{number} x {name}" for name, number in Counter(room.name for room in rooms).items())
        raise Refusal(f"The annotations ask for {request.count} x {wishes}, and this host has {found}.")
    return wished


def _choose(fitting: list[Room], request: Request, prefer: Sequence[str]) -> list[Room]:
    sign, count = -1 if request.wishes.card_placement == SPREAD else 1, request.count
    fitting.sort(
        key=lambda room: (room.uuid not in prefer, sign * room.free_memory_mib, sign * room.free_compute, room.index)
    )
    if count == 1 or fitting[count - 1].uuid in prefer:
        return fitting[:count]
    if request.wishes.one_numa_node:
        sizes = Counter(room.wiring.numa_node for room in fitting)
        node, most = sizes.most_common(1)[0]
        if most < count:
            raise Refusal(f"{_asked(request)} needs {count} GPUs on one NUMA node, and at most {most} can take it.")
        fitting = [room for room in fitting if room.wiring.numa_node == node]
    indexes = closest([(room.index, room.wiring) for room in fitting], count)
    return [room for room in fitting if room.index in indexes]


def _check_mode(request: Request, mode: str) -> None:
    if mode not in MODES:
        raise Refusal(f"The node's mode is {mode!r}, which is unknown. Set it to one of {', '.join(MODES)}.")
    needed = mode_for(request)
    if mode in ("mixed", needed):
        return
    fix = {
        "memory": "Ask for memory and no compute",
        "memory-compute": "Ask for memory and compute",
        "whole": "Ask for GPUs without a cap",
    }[mode]
    raise Refusal(
        f"{_asked(request)} is refused: the node is in mode '{mode}', which takes only {_MODE_TAKES[mode]}. "
        f"{fix}, or use a node in mode 'mixed' or '{needed}'."
    )


def _named(rooms: Sequence[Room], request: Request) -> list[Room]:
    if ALL in request.cards:
        return [room for room in rooms if not room.unusable] or list(rooms)
    chosen: list[Room] = []
    for name in request.cards:
        matches = [room for room in rooms if names_card(name, room.index, room.uuid)]
        matches = [room for room in matches if room.uuid == name] or matches
        if len(matches) != 1:
            found = f"{len(matches)} GPUs have a UUID that starts so" if matches else "this host has no such GPU"
            known = ", ".join(f"{room.index} ({room.uuid})" for room in rooms)
            raise Refusal(f"{request.cards_name or 'The request'} names GPU {name}, and {found}. Name one of: {known}.")
        if matches[0] not in chosen:
            chosen.append(matches[0])
    return chosen


def _memory_name(request: Request) -> str:
    if request.memory_mib is not None:
        return request.memory_name or f"A memory cap of {format_mib(request.memory_mib)}"
    if request.memory_percent is not None:
        return request.memory_name or f"A memory cap of {request.memory_percent}%"
    return f"{_compute_name(request)}, which alone also takes {request.compute}% of the memory,"


def _compute_name(request: Request) -> str:
    return request.compute_name or f"A compute cap of {request.compute}%"


def _asked(request: Request) -> str:
    if request.takes_whole_cards:
        return request.cards_name or "A request for whole GPUs"
    if request.memory_mib is None and request.memory_percent is None:
        return _compute_name(request)
    both = request.compute is not None and request.compute_name
    return f"{_memory_name(request)} with {request.compute_name}" if both else _memory_name(request)


def _misfit(room: Room, request: Request) -> str:
    """Why `fits` said no, as a sentence."""
    card, size = f"GPU {room.index}", format_mib(room.memory_mib)
    memory = request.memory_on(room.memory_mib)
    outside = f"{format_mib(room.outside_memory_mib)} is in use by processes that hold no share"
    if room.unusable:
        return f"{request.cards_name or _asked(request)} cannot be granted: {card} {room.unusable}."
    if room.held_whole:
        return f"{_asked(request)} does not fit on {card}: it is held whole."
    if request.takes_whole_cards:
        found = f"it has {room.shares} share{'s' * (room.shares > 1)}" if room.shares else outside
        return f"{_asked(request)} needs {card} to itself, and {found}."
    if memory > room.memory_mib:
        return f"{_memory_name(request)} is larger than {card}, which has {size}."
    if memory > room.free_memory_mib:
        note = f", and {outside}" if room.outside_memory_mib else ""
        free = format_mib(room.free_memory_mib)
        return f"{_memory_name(request)} does not fit on {card}: {free} of {size} is free{note}."
    if (request.compute or 0) > room.free_compute:
        return f"{_compute_name(request)} does not fit on {card}: {room.free_compute}% of its compute is free."
    others = "compute-capped" if request.compute is None else "memory-only"
    return (
        f"{_asked(request)} cannot join the {others} pods on {card}: the two kinds of pod never share a GPU, "
        "unless the memory-only one has the priority low."
    )


def _way_out(rooms: Sequence[Room], chosen: Sequence[Room], misfit: Room, request: Request, pod: bool) -> str:
    fitting = [room for room in rooms if fits(room, request, pod=pod)]
    others = [room for room in fitting if room not in chosen]
    if not fitting:
        return _general_fix(rooms, misfit, request)
    best = max(others or fitting, key=lambda room: room.free_memory_mib)
    compute = f" and {best.free_compute}% of its compute" if request.compute else ""
    fix = "ask for that GPU" if others else "name only the GPUs with room"
    return f"GPU {best.index} has {format_mib(best.free_memory_mib)}{compute} free: {fix}."


def _general_fix(rooms: Sequence[Room], misfit: Room, request: Request) -> str:
    if misfit.unusable:
        return "Use another GPU or host."
    if request.takes_whole_cards:
        return "Ask for a share of a GPU, or wait until one is free."
    if all(request.memory_on(room.memory_mib) > room.memory_mib for room in rooms):
        return f"Ask for at most {format_mib(max(room.memory_mib for room in rooms))} on each GPU."
    return "Ask for less, or wait until a share ends."


def _too_few(rooms: Sequence[Room], fitting: Sequence[Room], request: Request) -> str:
    asked = request.cards_name or "The request"
    if request.count > len(rooms):
        return f"{asked} needs {request.count} GPUs, and this host has {len(rooms)}. Ask for fewer."
    nearest = max(
        (room for room in rooms if room not in fitting),
        key=lambda room: (not room.unusable, room.free_memory_mib, room.free_compute),
    )
    if request.count > 1:
        summary = f"{asked} needs {request.count} GPUs, and {len(fitting)} of {len(rooms)} can take it. "
    else:
        summary = "No GPU has room. " * (len(rooms) > 1)
    return f"{summary}{_misfit(nearest, request)} {_general_fix(rooms, nearest, request)}"
