"""The ledger set against the GPUs: what room is left, and what may change. No input or output."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Mapping, NamedTuple, Sequence

from gpuslice.config import POLICIES, Config
from gpuslice.daemon.cards import IDLE_MIB, Card
from gpuslice.daemon.ledger import Holder, Ledger
from gpuslice.pages import PRIORITIES, Cap
from gpuslice.placement import Grant, Room, names_card, place
from gpuslice.request import ALL, Refusal, Request
from gpuslice.units import MIB, format_mib


class Use(NamedTuple):
    """A process that the driver lists on a GPU."""

    card: str
    pid: int
    mib: int
    owner: str  # the id of its holder or unmanaged container, if it has one
    name: str = ""  # its own, if it has no owner


@dataclass(frozen=True)
class Survey:
    """The GPUs at one moment, and the MiB that each holder has on them."""

    cards: Sequence[Card]
    held: Mapping[tuple[str, str], int]  # (holder's id, GPU's UUID): MiB
    error: str = ""  # why there are no GPUs, when the driver does not answer
    uses: Sequence[Use] = ()
    unmanaged_mib: Mapping[str, int] = field(default_factory=dict)  # by UUID, by those containers' own account

    @property
    def minors(self) -> dict[str, int]:
        return {card.uuid: card.minor for card in self.cards if card.minor is not None}

    def minors_of(self, names: Sequence[str]) -> list[int]:
        """Of the GPUs that a container names."""
        return [
            card.minor
            for card in self.cards
            if card.minor is not None and any(name == ALL or names_card(name, card.index, card.uuid) for name in names)
        ]

    def check(self) -> None:
        if self.error:
            raise Refusal(self.error)


_cap = lru_cache(maxsize=4096)(Cap)  # a grant changes few caps, and those that it leaves then compare by identity


def mode(ledger: Ledger, config: Config) -> str:
    return ledger.label_mode or config.mode


def policy(uuid: str, ledger: Ledger, config: Config) -> str:
    return ledger.policies.get(uuid, config.policy)


def is_excluded(card: Card, config: Config) -> bool:
    return any(names_card(name, card.index, card.uuid) for name in config.exclude_cards)


def cordon(card: Card, ledger: Ledger) -> str | None:
    """The operator's reason, if the GPU is cordoned."""
    both = (*ledger.cordons.items(), *ledger.cluster_cordons.items())
    return next((reason for name, reason in both if names_card(name, card.index, card.uuid)), None)


def _withdrawal(card: Card, ledger: Ledger) -> str:
    """Why a GPU that is meant for shares takes none just now."""
    reason = cordon(card, ledger)
    return card.problem or ("" if reason is None else f"is cordoned ({reason})")


def rooms(ledger: Ledger, survey: Survey, config: Config, leaving_out: str | None = None) -> list[Room]:
    """Each GPU's room. The holder `leaving_out` takes none, yet its memory is not mistaken for a stranger's."""
    inside: dict[str, int] = defaultdict(int)
    held: dict[tuple[str, bool], list[Grant]] = defaultdict(list)
    for holder in ledger.holders:
        for grant in holder.grants:
            inside[grant.card] += min(grant.memory_mib, survey.held.get((holder.id, grant.card), 0))
            if holder.id != leaving_out:
                held[grant.card, holder.pod is not None].append(grant)
    by_uuid = {
        card.uuid: _empty_room(
            card, max(card.used_mib - inside[card.uuid], survey.unmanaged_mib.get(card.uuid, 0)), ledger, config
        )
        for card in survey.cards
    }
    for (uuid, pod), grants in held.items():
        if uuid in by_uuid:
            by_uuid[uuid] = by_uuid[uuid].take(*grants, pod=pod)
    return list(by_uuid.values())


def granted_mib(ledger: Ledger) -> Counter[str]:
    granted: Counter[str] = Counter()
    for holder in ledger.holders:
        for grant in holder.grants:
            granted[grant.card] += grant.memory_mib
    return granted


def overtaken(before: Ledger, after: Ledger, survey: Survey, unmanaged_mib: Mapping[str, int], config: Config) -> bool:
    """Whether containers that name no cap have, since the survey, taken memory that `after` newly grants."""
    grown = [card for card in survey.cards if unmanaged_mib.get(card.uuid, 0) > survey.unmanaged_mib.get(card.uuid, 0)]
    if not grown:
        return False
    old, new = granted_mib(before), granted_mib(after)
    return any(
        old[card.uuid] < new[card.uuid] > card.memory_mib * config.memory_overcommit - unmanaged_mib[card.uuid]
        for card in grown
    )


def grants_for(
    request: Request, ledger: Ledger, survey: Survey, config: Config, prefer: Sequence[str] = ()
) -> tuple[Grant, ...]:
    survey.check()
    for card in survey.cards if ALL in request.cards else ():
        if (cause := _withdrawal(card, ledger)) and not is_excluded(card, config):
            raise Refusal(
                f"{request.cards_name or 'The request'} asks for every GPU, and GPU {card.index} {cause}. "
                "Name the GPUs that you want, or their number in GPUSLICE_GPUS, or have the host's operator put "
                f"{card.index} in gpuslice_exclude_cards."
            )
    return place(
        rooms(ledger, survey, config),
        request,
        mode(ledger, config),
        prefer=prefer,
        spill_room_mib=spill_room(ledger, config),
    )


def spill_room(ledger: Ledger, config: Config) -> int:
    return config.spill_limit_mib - sum(grant.spill_mib for holder in ledger.holders for grant in holder.grants)


class Caps:
    """The limits of every capped holder.

    A share is paid its time at an offset given by the caps before it on the GPU, so that busy tenants take turns.
    A holder's GPUs have one offset, or a collective would wait for each of them in turn.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._ledger = config, Ledger()
        self._taken: Counter[str] = Counter()
        self._caps: dict[str, tuple[Cap, ...]] = {}

    def of(self, ledger: Ledger) -> Mapping[str, tuple[Cap, ...]]:
        """A new holder comes last and changes no other's limits, so only its own are worked out."""
        known = len(self._ledger.holders)
        if ledger.holders[:known] == self._ledger.holders and ledger.policies == self._ledger.policies:
            taken, caps = self._taken.copy(), dict(self._caps)
        else:
            known, taken, caps = 0, Counter(), {}
        for holder in ledger.holders[known:]:
            if holder.whole:
                continue
            offset = max(taken[grant.card] for grant in holder.grants)
            caps[holder.id] = tuple(
                _cap(
                    grant.card,
                    grant.memory_mib * MIB,
                    grant.compute or 0,
                    offset % 100 if grant.compute else 0,
                    POLICIES.index(policy(grant.card, ledger, self._config)),
                    PRIORITIES[grant.priority],
                    grant.spill_mib * MIB,
                )
                for grant in holder.in_force
            )
            for grant in holder.grants:
                if grant.compute:
                    taken[grant.card] = offset + grant.compute
        self._ledger, self._taken, self._caps = ledger, taken, caps
        return caps


def caps(ledger: Ledger, config: Config) -> Mapping[str, tuple[Cap, ...]]:
    return Caps(config).of(ledger)


def find_cards(survey: Survey, names: Sequence[str]) -> list[Card]:
    """The GPUs that an operator names, usable or not."""
    survey.check()
    found = {}
    for name in names:
        matches = [card for card in survey.cards if name == ALL or names_card(name, card.index, card.uuid)]
        if not matches or (len(matches) > 1 and name != ALL):
            known = ", ".join(f"{card.index} ({card.uuid})" for card in survey.cards) or "none"
            raise Refusal(f"{name!r:.80} names {len(matches) or 'none'} of this host's GPUs. They are: {known}.")
        found.update({card.uuid: card for card in matches})
    return list(found.values())


def find_holder(ledger: Ledger, text: str) -> Holder:
    """The holder with this id, else with this name, else whose id starts so."""
    matches = (
        [holder for holder in ledger.holders if holder.id == text]
        or [holder for holder in ledger.holders if holder.name == text]
        or [holder for holder in ledger.holders if text and holder.id.startswith(text)]
    )
    if not matches:
        raise Refusal(f"No share has the id or the name {text!r:.80}. `gpuslice status` lists them.")
    if len(matches) > 1:
        some = ", ".join(holder.id for holder in matches[:3])
        raise Refusal(f"{text!r:.80} matches {len(matches)} shares, among them {some}. Give more of the id.")
    return matches[0]


def resized(holder: Holder, change: Request, ledger: Ledger, survey: Survey, config: Config) -> Holder:
    """The holder with the caps that `change` names, on each of its GPUs. A cap that it does not name stays."""
    if holder.pod:
        raise Refusal(f"{holder.name} is a pod, whose limits the scheduler counts on. Change them in its manifest.")
    if not holder.life:
        raise Refusal(f"{holder.name} has not started since the reboot. Change its caps once it runs.")
    if holder.whole:
        raise Refusal(f"{holder.name} holds whole GPUs, which have no caps to change. Start it again with a cap.")
    if change.takes_whole_cards:
        raise Refusal("Nothing to change. Give --memory, --compute or both.")
    survey.check()
    by_uuid = {room.uuid: room for room in rooms(ledger, survey, config, leaving_out=holder.id)}
    grants = []
    for old in holder.grants:
        if old.card not in by_uuid:
            raise Refusal(f"The GPU of {holder.name}, {old.card}, is gone. Check the driver with nvidia-smi.")
        room = by_uuid[old.card]
        new = _resized_grant(old, change, room, mode(ledger, config))
        held = survey.held.get((holder.id, old.card), 0)
        if new.memory_mib < min(held, old.memory_mib):
            raise Refusal(
                f"{change.memory_name or 'The new memory cap'} is below what {holder.name} holds on GPU {room.index}: "
                f"{format_mib(held)}. Ask for at least that, or have it free memory first."
            )
        grants.append(new)
    return replace(holder, grants=tuple(grants), resized=True)


def _resized_grant(old: Grant, change: Request, room: Room, node_mode: str) -> Grant:
    keeps_memory = change.memory_mib is None and change.memory_percent is None
    request = replace(
        change,
        cards=(old.card,),
        memory_mib=old.memory_mib if keeps_memory else change.memory_mib,
        compute=change.compute or old.compute,
        priority=old.priority,
        spill_mib=old.spill_mib,
    )
    # What a share has, it may keep: also on a GPU that strangers have since filled, or under a new mode.
    room = replace(
        room,
        free_memory_mib=max(room.free_memory_mib, old.memory_mib),
        free_compute=max(room.free_compute, old.compute or 0),
    )
    same_kind = (request.compute is None) == (old.compute is None)
    return place([room], request, "mixed" if same_kind else node_mode)[0]


def _empty_room(card: Card, outside_mib: int, ledger: Ledger, config: Config) -> Room:
    excluded = "is left to something else by gpuslice_exclude_cards" if is_excluded(card, config) else ""
    return Room.empty(
        card.index,
        card.uuid,
        card.memory_mib,
        outside_memory_mib=outside_mib if outside_mib > IDLE_MIB else 0,
        memory_overcommit=config.memory_overcommit,
        compute_overcommit=config.compute_overcommit,
        unusable=_withdrawal(card, ledger) or excluded,
        name=card.name,
        wiring=card.wiring,
    )
