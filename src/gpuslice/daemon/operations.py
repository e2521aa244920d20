"""What each message to the daemon does."""

from __future__ import annotations

import secrets
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Dict, TypeVar

from gpuslice import oci
from gpuslice.client import PROTOCOL
from gpuslice.config import checked_policy
from gpuslice.daemon import books, docker, pods, processes, returning, steering
from gpuslice.daemon.books import Survey
from gpuslice.daemon.cards import Card
from gpuslice.daemon.host import Host
from gpuslice.daemon.ledger import Holder, Life, Process, Unmanaged, checked_id
from gpuslice.placement import names_card
from gpuslice.request import ALL, Refusal, Request
from gpuslice.units import MIB, format_mib

Message = Dict[str, Any]
_T = TypeVar("_T")

_RUNC_ROOT = "/run/runc"  # where runc keeps its state when it is given no --root
_MAX_NAME = 253
_MAX_REASON = 200


class Operations:
    def __init__(
        self, host: Host, library: Callable[[], Path], pod_wait_seconds: float, metrics: Callable[[], bytes]
    ) -> None:
        self._metrics = metrics
        self._host, self._library, self._pod_wait_seconds = host, library, pod_wait_seconds
        self._by_name: dict[str, Callable[[Message], Message]] = {
            "cordon": self._cordon,
            "uncordon": self._uncordon,
            "create": self._create,
            "unmanaged": self._unmanaged,
            "pods": self._pods,
            "policy": self._policy,
            "recover": self._recover,
            "run": self._run,
            "set": self._set,
            "status": self._status,
        }

    def answer(self, message: Message) -> Message:
        if message.get("v") != PROTOCOL:
            raise Refusal(
                f"The message has version {message.get('v')!r:.20}, and this daemon speaks {PROTOCOL}. "
                "Run site.yml, so that every part is of one release."
            )
        name = _field(message, "op", str)
        if name == "metrics":  # it takes its own turn, and mostly needs none
            return {"text": self._metrics().decode()}
        if name not in self._by_name:
            raise Refusal(f"The daemon has no operation {name!r:.40}. It has: metrics, {', '.join(self._by_name)}.")
        with self._host.changed:
            try:
                return self._by_name[name](message)
            except Refusal:
                self._host.refused_requests += name in ("create", "run")
                raise
            finally:
                if name != "create":
                    self._host.publish()

    def settle(self, message: Message) -> None:
        """What a container's start need not wait for."""
        if message.get("op") == "create":
            with self._host.changed:
                self._host.publish()

    def _status(self, _message: Message) -> Message:
        return self._host.status(self._host.refresh())

    def _pods(self, message: Message) -> Message:
        claims = pods.parse(_field(message, "pods", list))
        mode = _field(message, "mode", str) if message.get("mode") else None
        self._host.orphans.listed(time.monotonic())
        reasons = _field(message, "cordons", dict) if message.get("cordons") else {}
        cordons = {name: _reason(str(reason or "")[:_MAX_REASON]) for name, reason in reasons.items()}
        self._host.record(replace(pods.relisted(self._host.ledger, claims, mode), cluster_cordons=cordons))
        return self._status(message)

    def _create(self, message: Message) -> Message:
        container_id, bundle, state = _container_fields(message)
        life = Life((_caller(message),), runtime_state=state)
        host = self._host
        survey = host.refresh()
        container = oci.read(bundle, survey.minors)
        if container.pod:
            holder, survey = self._pod_holder(container.pod, life, survey)
            if holder and holder.whole and container.cap:
                raise Refusal(
                    f"{container.cap} names a cap, but a pod is capped by its limits, and these ask for whole GPUs. "
                    "Put gpuslice.io/memory or gpuslice.io/compute in the limits, or remove the variable."
                )
        elif container.request:
            docker_folder = docker.folder(container_id, bundle)
            name = _name(container_id, docker_folder, container)
            new = Holder(container_id, "container", name, (), life, docker_folder=docker_folder)
            holder = self._container_holder(new, _counted(container.request, docker_folder), survey)
        elif container.sees and host.config.unmanaged == "refuse":
            raise Refusal(
                "The container sees GPUs and names no cap, which gpuslice_unmanaged: refuse forbids on this host. "
                "Set GPUSLICE_MEMORY, or GPUSLICE_GPUS for whole GPUs."
            )
        else:
            if container.sees:
                host.leftover.admit(
                    Path(bundle), container.sees, survey, lambda: (host.ledger, survey), host.config, self._library
                )
            return self._unmanaged(message)

        holder = holder and replace(holder, life=life)
        cards = [grant.card for grant in holder.in_force] if holder else []
        _check_spill(holder, container)
        variables = pods.variables(host.ledger, holder, survey) if holder and holder.pod else {}
        if container.needs_steering:
            capped = holder is not None and not holder.whole
            variables.update(steering.variables(cards, survey.cards, capped=capped, own=container.cuda_visible))

        def grant(folder: Path | None) -> None:
            oci.grant(bundle, cards, folder, self._library(), survey.minors, variables)

        if holder:
            host.start(holder, grant)
        else:
            grant(None)
        return {"cards": cards}

    def _container_holder(self, new: Holder, request: Request, survey: Survey) -> Holder:
        holder = self._host.ledger.holder(new.id)
        if holder is None or holder.kept_until:
            return returning.granted(new, request, self._host.ledger, survey, self._host.config)
        if holder.life != new.life:
            raise Refusal(f"A running container with the id {new.id} already holds a share. Use another id.")
        return holder  # the shim asks again when it got no answer

    def _pod_holder(self, pod: oci.Pod, life: Life, survey: Survey) -> tuple[Holder | None, Survey]:
        """What the list gives this container: None if it gives only to the pod's others.

        An error counts as the container's exit, so it is worth waiting for the list, or for a pod that is ending.
        """
        host = self._host
        deadline = time.monotonic() + self._pod_wait_seconds
        while True:
            claims = {claim.pod.id for claim in host.ledger.claims if claim.pod.uid == pod.uid}
            holder_id, turn = pods.share_of(host.ledger, pod.uid, pod.container)
            holder = host.ledger.holder(holder_id)
            if not claims:
                reason = (
                    f"The device plugin has not listed pod {pod.uid} as one with GPU limits on this node. "
                    "Give the container such limits, and see that the plugin's pod here is running."
                )
            elif holder_id not in claims:
                return None, survey
            elif holder is None:
                reason = host.waiting[holder_id]
            elif holder.life not in (None, life):
                reason = f"The last run of {holder.name} still holds its share. Stop that container first."
            elif survey.error:
                reason = survey.error
            else:
                return pods.in_turn(holder, turn, survey), survey
            left = deadline - time.monotonic()
            if left <= 0 or not processes.follow(life):
                raise Refusal(reason)
            host.changed.wait(min(left, 1.0))
            survey = host.refresh()

    def _unmanaged(self, message: Message) -> Message:
        container_id, bundle, state = _container_fields(message)
        host = self._host
        survey = host.refresh()
        # The shim does not wait for this, so it may be gone by now.
        front = processes.find(_field(message, "pid", int))
        life = processes.follow(Life((front,) if front else (), runtime_state=state))
        if life:
            container = oci.read(bundle, survey.minors)
            name = _name(container_id, docker.folder(container_id, bundle), container)
            entry = Unmanaged(container_id, name, _seen(container, survey), life)
            others = tuple(other for other in host.ledger.unmanaged if other.id != container_id)
            host.record(replace(host.ledger, unmanaged=(*others, entry) if container.sees else others))
        return {}

    def _run(self, message: Message) -> Message:
        request, caller = Request.from_json(message.get("request")), _caller(message)
        host = self._host
        survey = host.refresh()
        grants = books.grants_for(request, host.ledger, survey, host.config)
        holder_id = secrets.token_hex(16)
        folder = host.folders.path(holder_id)
        life = Life((caller,), share_folder=str(folder))
        holder = Holder(holder_id, "process", _field(message, "name", str)[:_MAX_NAME], grants, life)
        host.start(holder, lambda _folder: None)
        cards = [grant.card for grant in grants]
        variables = steering.variables(cards, survey.cards, capped=not holder.whole)
        return {"id": holder_id, "folder": str(folder), "cards": cards, "variables": variables}

    def _set(self, message: Message) -> Message:
        change = Request.from_json(message.get("request"))
        host = self._host
        survey = host.refresh()
        holder = books.find_holder(host.ledger, _field(message, "share", str))
        host.resize(books.resized(holder, change, host.ledger, survey, host.config))
        status = host.status(survey)
        return {**status, "shares": [share for share in status["shares"] if share["id"] == holder.id]}

    def _policy(self, message: Message) -> Message:
        policy = None if message.get("policy") is None else checked_policy(_field(message, "policy", str))
        self._host.set_policy(self._named_cards(message), policy)
        return self._status(message)

    def _recover(self, message: Message) -> Message:
        """The operator's word that a GPU is sound. It does not overrule the driver's."""
        host, cards = self._host, self._named_cards(message)
        for card in cards:
            if card.broken:
                raise Refusal(f"GPU {card.index} {card.problem}. It returns by itself once that is fixed.")
        uuids = {card.uuid for card in cards}
        host.record(replace(host.ledger, faults=tuple(one for one in host.ledger.faults if one.card not in uuids)))
        return self._status(message)

    def _cordon(self, message: Message) -> Message:
        reason = _reason(_field(message, "reason", str) if message.get("reason") else "")
        cards = self._named_cards(message)
        # A GPU that the driver can't read may have no UUID.
        added = {card.uuid if card.uuid.startswith("GPU-") else str(card.index): reason for card in cards}
        self._host.set_cordons({**self._cordons_without(cards), **added})
        return self._status(message)

    def _uncordon(self, message: Message) -> Message:
        cards = self._named_cards(message)
        for card in cards:
            if books.cordon(card, replace(self._host.ledger, cordons={})) is not None:
                raise Refusal(
                    f"GPU {card.index} was cordoned from the cluster. End that with `kubectl gpuslice uncordon`."
                )
        self._host.set_cordons(self._cordons_without(cards))
        return self._status(message)

    def _cordons_without(self, cards: list[Card]) -> dict[str, str]:
        return {
            name: reason
            for name, reason in self._host.ledger.cordons.items()
            if not any(names_card(name, card.index, card.uuid) for card in cards)
        }

    def _named_cards(self, message: Message) -> list[Card]:
        return books.find_cards(self._host.refresh(), [str(name) for name in _field(message, "cards", list)])


def _field(message: Message, key: str, kind: type[_T]) -> _T:
    value = message.get(key)
    if isinstance(value, bool) or not isinstance(value, kind):
        raise Refusal(f"The message's {key} must be of type {kind.__name__}, and is {value!r:.80}.")
    return value


def _caller(message: Message) -> Process:
    pid = _field(message, "pid", int)
    process = processes.find(pid)
    if process is None:
        raise Refusal(f"The process {pid} that asks is not running, or not in the daemon's pid namespace.")
    return process


def _container_fields(message: Message) -> tuple[str, Path, str]:
    """The container's id, its bundle, and the folder of the runtime's state for it."""
    container_id = checked_id(_field(message, "id", str))
    root = _field(message, "root", str) if message.get("root") else _RUNC_ROOT
    return container_id, Path(_field(message, "bundle", str)), str(Path(root, container_id))


def _reason(text: str) -> str:
    """It goes into tenants' messages and the node's report."""
    if len(text) > _MAX_REASON:
        raise Refusal(f"The reason has {len(text)} characters. Give at most {_MAX_REASON}.")
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split()) or "no reason given"


def _counted(request: Request, docker_folder: str) -> Request:
    """The user gave Docker a number, so any GPUs with room will do. XGPU's own list still stands."""
    count = docker.gpu_count(docker_folder)
    if not count or not request.cards or request.cards_name.startswith("GPU_IDX"):
        return request
    return replace(request, count=count, cards=(), cards_name=f"--gpus {count}")


def _check_spill(holder: Holder | None, container: oci.Container) -> None:
    """Spill counts against the container's memory limit, where the kernel kills instead of refusing."""
    mib = sum(grant.spill_mib for grant in holder.in_force) if holder else 0
    if 0 < container.memory_limit <= mib * MIB:
        raise Refusal(
            f"A spill of {format_mib(mib)} in all counts against the container's own memory limit, which is "
            f"{format_mib(container.memory_limit // MIB)}. Raise that limit by the spill, or ask for less."
        )


def _name(container_id: str, docker_folder: str, container: oci.Container) -> str:
    return (docker.name(docker_folder) or container.name or container_id)[:_MAX_NAME]


def _seen(container: oci.Container, survey: Survey) -> tuple[str, ...]:
    """The UUIDs of the GPUs that a container sees, or its own names for them while the driver does not answer."""
    uuids = tuple(
        card.uuid
        for card in survey.cards
        if any(name == ALL or names_card(name, card.index, card.uuid) for name in container.sees)
    )
    return uuids or container.sees
