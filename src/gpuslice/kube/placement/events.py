"""The events that `kubectl describe pod` shows. They are written on the side, so that no bind waits for one."""

from __future__ import annotations

import logging
import queue
import time
from typing import NoReturn, Sequence

from gpuslice.kube.api import Api, ApiError
from gpuslice.kube.pods import GpuPod, Grants
from gpuslice.placement import Grant, Room, part_of
from gpuslice.units import format_mib

log = logging.getLogger(__name__)

MAX_QUEUED = 10_000
# In a burst the binds go first: events wait for a pause, but no longer than this.
PAUSE_SECONDS, MAX_WAIT_SECONDS = 0.5, 10


class Events:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._queue: queue.Queue[tuple[GpuPod, str, str, bool, float]] = queue.Queue(MAX_QUEUED)
        self._last_at = 0.0

    def tell(self, pod: GpuPod, reason: str, message: str, *, warning: bool = False) -> None:
        log.info("%s/%s: %s", pod.namespace, pod.name, message)
        self._last_at = time.monotonic()
        try:
            self._queue.put_nowait((pod, reason, message, warning, self._last_at))
        except queue.Full:
            log.warning("That event is dropped: %d are waiting for the API server.", MAX_QUEUED)

    def send_one(self) -> None:
        pod, reason, message, warning, told_at = self._queue.get()
        while (left := min(self._last_at + PAUSE_SECONDS, told_at + MAX_WAIT_SECONDS) - time.monotonic()) > 0:
            time.sleep(left)
        try:
            self._api.event(pod.reference, reason, message, warning=warning, component="gpuslice-scheduler")
        except ApiError as error:
            log.warning("An event of %s/%s is lost: %s", pod.namespace, pod.name, error)

    def run(self) -> NoReturn:
        while True:
            self.send_one()


def describe(pod: GpuPod, grants: Grants, node: str, rooms: Sequence[Room]) -> str:
    cards = {room.uuid: f"GPU {room.index} ({room.name}, {room.uuid})" for room in rooms}
    sizes = {room.uuid: room.memory_mib for room in rooms}
    turns = {name: part_of(grants[owner], request, sizes) for name, (owner, request) in pod.turns.items()}
    parts = (
        f"{name} gets {' and '.join(f'{_amount(grant)} of {cards[grant.card]}' for grant in shares)}"
        for name, shares in {**grants, **turns}.items()
    )
    return f"On {node}, container {'; '.join(parts)}"


def _amount(grant: Grant) -> str:
    if grant.whole:
        return "all"
    return format_mib(grant.memory_mib) + (f" and {grant.compute}% of the compute" if grant.compute else "")
