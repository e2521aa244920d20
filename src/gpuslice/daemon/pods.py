"""Brings the ledger in line with the device plugin's list of the node's pods. Pure."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, Sequence

from gpuslice.config import Config
from gpuslice.daemon import books
from gpuslice.daemon.adoption import adopted
from gpuslice.daemon.books import Survey
from gpuslice.daemon.ledger import Claim, Holder, Ledger, PodContainer, checked_id
from gpuslice.placement import part_of, place
from gpuslice.request import Refusal, Request


def parse(pods: Sequence[Any]) -> tuple[Claim, ...]:
    """The claims in the plugin's list. A list that is wrong anywhere is refused whole, since it must be complete."""
    claims = {}
    for pod in pods:
        try:
            for name, entry in pod["containers"].items():
                who = PodContainer(str(pod["uid"]), str(pod["namespace"]), str(pod["name"]), name)
                cards = tuple(str(card) for card in entry.get("cards") or ())
                request = Request.from_json(entry["request"])
                turns = tuple((str(user), Request.from_json(own)) for user, own in entry.get("turns", {}).items())
                if not all(request.covers(own) for _, own in turns):
                    raise Refusal("A container asks for more than the share that it is to run in.")
                env = {str(key): str(text) for key, text in entry.get("env", {}).items()}
                claims[checked_id(who.id)] = Claim(who, request, cards, turns, env)
        except (AttributeError, LookupError, TypeError, Refusal) as error:
            raise Refusal(f"The list of pods is not taken, because of this entry: {pod!r:.200} ({error!r})") from error
    return tuple(claims.values())


def relisted(ledger: Ledger, claims: tuple[Claim, ...], label_mode: str | None) -> Ledger:
    """The ledger with a new list. What still runs keeps its share, listed or not, until it ends."""
    before = {claim.pod.id: claim for claim in ledger.claims}
    after = {claim.pod.id: claim for claim in claims}

    def stays(holder: Holder) -> bool:
        if holder.life or not holder.pod:
            return True
        old, new = before.get(holder.id), after.get(holder.id)
        if old is None or new is None or old.request != new.request:
            return False
        return new.cards in ((), old.cards) or set(new.cards) == {grant.card for grant in holder.grants}

    return replace(ledger, holders=tuple(filter(stays, ledger.holders)), claims=claims, label_mode=label_mode)


def settled(ledger: Ledger, survey: Survey, config: Config) -> tuple[Ledger, dict[str, str]]:
    """The ledger with a holder for each claim that fits, and for each other claim, by id, the reason."""
    if not survey.error:
        usable = {room.uuid for room in books.rooms(ledger, survey, config) if not room.unusable}
        for holder in ledger.holders:
            if not holder.life and not all(grant.card in usable for grant in holder.grants):
                ledger = ledger.without(holder.id)
    ledger = adopted(ledger, survey)
    reasons = {}
    # First those that fit where the scheduler put them, so that no pod that must move pushes out one that need not.
    for may_move in (False, True):
        placed = {holder.id for holder in ledger.holders}
        for claim in ledger.claims:
            if claim.pod.id in placed or not (may_move or claim.cards):
                continue
            try:
                holder = _place(claim, ledger, survey, config)
            except Refusal as refusal:
                if may_move:
                    reasons[claim.pod.id] = str(refusal)
                continue
            if may_move or all(grant.card in claim.cards for grant in holder.grants):
                ledger = ledger.put(holder)
    return ledger, reasons


def share_of(ledger: Ledger, uid: str, container: str) -> tuple[str, Request | None]:
    """The id of the share that a container runs in, and its own request if it takes turns there."""
    for claim in ledger.claims:
        if claim.pod.uid == uid and container in dict(claim.turns):
            return claim.pod.id, dict(claim.turns)[container]
    return f"{uid}_{container}", None


def in_turn(holder: Holder, request: Request | None, survey: Survey) -> Holder:
    sizes = {card.uuid: card.memory_mib for card in survey.cards}
    return replace(holder, turn=part_of(holder.grants, request, sizes) if request else ())


def variables(ledger: Ledger, holder: Holder, survey: Survey) -> dict[str, str]:
    """The claim's variables, with the figures of the first GPU in place of each {name}."""
    grant, cards = holder.in_force[0], {card.uuid: card for card in survey.cards}
    total_mib = cards[grant.card].total_mib if grant.card in cards else 0
    figures = {
        "memory_mib": grant.memory_mib,
        "memory_gib": grant.memory_mib // 1024,
        "gpu_memory_mib": total_mib,
        "gpu_memory_gib": total_mib // 1024,
        "compute": grant.compute or 0,
        "indexes": ",".join(str(cards[own.card].index) for own in holder.in_force if own.card in cards),
    }
    env = next((claim.env for claim in ledger.claims if claim.pod.id == holder.id), {})
    return {name: re.sub(r"{(\w+)}", lambda key: str(figures.get(key[1], key[0])), text) for name, text in env.items()}


def _place(claim: Claim, ledger: Ledger, survey: Survey, config: Config) -> Holder:
    survey.check()
    rooms = books.rooms(ledger, survey, config)
    grants = place(
        rooms,
        claim.request,
        books.mode(ledger, config),
        pod=True,
        prefer=claim.cards,
        spill_room_mib=books.spill_room(ledger, config),
    )
    return Holder(claim.pod.id, "pod", str(claim.pod), grants, pod=claim.pod)
