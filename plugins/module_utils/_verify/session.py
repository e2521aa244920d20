"""One check in containers, on all of a host's GPUs at once: see what is free, measure, and give it back."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Mapping, Sequence

from .._host.machine import attempts, takes_lock
from .cards import Card, Host
from .engine import LONGER, USUAL_TIMEOUT, Engine, ProbeError, choose_engine, label_probe, output_of, stretched
from .judge import IN_MIG_MODE, NO_CARDS
from .nvml import RELEASE, read_host
from .room import NAME_PREFIX, Status, room_of, withheld
from .rows import CHECK_MODE, FAILED, NOTHING, Check, Row

ARGUMENTS: dict[str, dict[str, Any]] = {
    "image": {"type": "str"},
    "engine": {"type": "str", "default": "auto", "choices": ["auto", "docker", "containerd"]},
    "timeout": {"type": "int", "default": USUAL_TIMEOUT},
}
NO_IMAGE = "the host has no gpuslice image yet; set `image`, or run playbooks/verify.yml once"
MODES = ("mixed", "memory", "memory-compute", "whole")
_RETURN_SECONDS = 15
_TURN_TIMEOUTS = 5  # a check runs a few probes, one after another
_LOCK = "/run/gpuslice-verify.lock"


class Trial:
    """What a module measures on one GPU."""

    modes: Sequence[str]  # the node modes in which it applies

    def check(self, card: Card) -> Check:
        raise NotImplementedError

    def obstacle(self, card: Card, status: Status) -> str:
        """Why it can't be measured now, or nothing."""
        raise NotImplementedError

    def measure(self, card: Card, status: Status, engine: Engine) -> Row:
        raise NotImplementedError


def out_of_range(params: Mapping[str, Any], **limits: tuple[int, int]) -> str:
    for name, (least, most) in {"timeout": (1, 3600), **limits}.items():
        if params[name] is not None and not least <= params[name] <= most:
            return f"{name}={params[name]} is out of range. Give a number from {least} to {most}."
    return ""


def read_status(timeout: int) -> Status:
    command = [f"{RELEASE}/bin/gpuslice", "status", "--json"]
    seconds = stretched(USUAL_TIMEOUT, timeout)
    status: Status = json.loads(output_of(command, seconds, "The daemon does not say what is free"))
    return status


class Session:
    def __init__(self, params: Mapping[str, Any], check_mode: bool) -> None:
        self.check_mode = check_mode
        self.image = params["image"]
        self.timeout = params["timeout"]
        self.engine = choose_engine(params["engine"], self.timeout)
        self.host: Host = read_host()
        self.status: Status | None = None  # the latest, once a trial has asked

    def run(self, trial: Trial) -> list[Row]:
        cards = self.host.own_cards
        if not cards:
            return [trial.check(Card(NOTHING)).failed(NO_CARDS)]
        if self.check_mode:
            return [trial.check(card).skipped(CHECK_MODE) for card in cards]
        if self.host.unread:
            return [trial.check(card).failed(self.host.unread) for card in cards]
        try:
            return self._run(trial)
        except ProbeError as error:
            return [trial.check(card).failed(card.problem or str(error)) for card in cards]

    def _take_turn(self) -> None:
        """Until this process ends. The module of a killed run goes on measuring, and would pass for a tenant."""
        try:
            self._lock = open(_LOCK, "w")  # noqa: SIM115
        except OSError as error:
            raise ProbeError(f"{_LOCK} can't be written: {error.strerror}. Verify as root.") from None
        seconds = _TURN_TIMEOUTS * self.timeout
        if not takes_lock(self._lock.fileno(), seconds):
            raise ProbeError(
                f"Another verification has kept this host for {seconds} s. Run again when it has ended. {LONGER}"
            )

    def _run(self, trial: Trial) -> list[Row]:
        self._take_turn()
        label_probe()
        self.engine.remove_leftovers()
        status = self._status_once_returned()
        mode = status["mode"]
        if mode not in MODES:
            fix = f"Set its label gpuslice.io/mode to one of {', '.join(MODES)}."
            raise ProbeError(f"The node's mode is {mode!r}, which is unknown, so it grants nothing. {fix}")
        cards = [card for card in self.host.own_cards if not (room_of(card, status) or {}).get("excluded")]
        if mode not in trial.modes:
            return [trial.check(card).skipped(f"the node's mode '{mode}' grants no such cap") for card in cards]
        self.engine.use_image(self.image)
        with ThreadPoolExecutor(max(1, len(cards))) as pool:
            rows = list(pool.map(lambda card: self._measure(trial, card, status), cards))

        after = self._status_once_returned()
        kept = sorted({share["id"][:32] for share in after["shares"] if share["id"] in self.engine.started})
        if kept:
            fault = f"The ended containers {', '.join(kept)} still hold shares. See `journalctl -u gpuslice`. {LONGER}"
            return [*rows, Check(NOTHING, "shares returned", "all").judged(f"{len(kept)} kept", fault)]
        if any(row.verdict == FAILED for row in rows):
            now = {card.uuid: card for card in read_host().cards if card.uuid}
            return [_unless_disturbed(trial, row, now.get(card.uuid or ""), after) for card, row in zip(cards, rows)]
        return rows

    def _measure(self, trial: Trial, card: Card, status: Status) -> Row:
        check = trial.check(card)
        if card.mig:
            return check.skipped(IN_MIG_MODE)
        if reason := (room_of(card, status) or {}).get("cordon"):
            return check.skipped(f"the GPU is cordoned ({reason})")
        if fault := card.problem or withheld(card, status):
            return check.failed(fault)
        if obstacle := trial.obstacle(card, status) or ("" if self.engine.image else NO_IMAGE):
            return check.skipped(obstacle)
        try:
            return trial.measure(card, status, self.engine)
        except ProbeError as error:
            return check.failed(str(error))

    def _status_once_returned(self) -> Status:
        """A share outlasts its container or pod by a moment, and the next check would take it for a tenant's."""
        for _ in attempts(stretched(_RETURN_SECONDS, self.timeout), 0.3):
            status = self.status = read_status(self.timeout)
            if not any(map(self._is_ours, status["shares"])):
                break
        return status

    def _is_ours(self, share: Mapping[str, Any]) -> bool:
        return share["id"] in self.engine.started or (share["pod"] or {}).get("name", "").startswith(NAME_PREFIX)


def _unless_disturbed(trial: Trial, row: Row, card: Card | None, status: Status) -> Row:
    """A tenant that came during the measurement falsified it."""
    if row.verdict != FAILED or card is None or withheld(card, status):
        return row
    obstacle = trial.obstacle(card, status)
    return trial.check(card).skipped(obstacle) if obstacle else row
