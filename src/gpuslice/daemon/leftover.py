"""The memory that no share is granted, which the containers that name no cap have in common.

They all mount one folder, so the library counts them together, and its memory caps follow the ledger. The folder is
made for the first of them, by the daemon or without it.
"""

from __future__ import annotations

import fcntl
import logging
import os
import re
import time
from collections import Counter, defaultdict, deque
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator, Sequence

from gpuslice import oci, pages
from gpuslice.config import Config
from gpuslice.daemon import books
from gpuslice.daemon.books import Survey
from gpuslice.daemon.folders import Folders
from gpuslice.daemon.ledger import Ledger
from gpuslice.placement import names_card
from gpuslice.request import ALL, Refusal
from gpuslice.units import MIB

log = logging.getLogger(__name__)

_NAME = "all"
_NO_CAP, _NOTHING = 1 << 55, 1  # in bytes; a cap can't be 0
# For a moment the driver still shows memory that the library has given back. It must not pass for a stranger's.
_STRANGER_SECONDS = 6
_MIG_INSTANCE = re.compile(r"MIG-.*|[0-9]+:[0-9]+", re.IGNORECASE)


def _can_confine(sees: Sequence[str], survey: Survey) -> bool:
    """No share is on a GPU in MIG mode, and CUDA uses nothing else once it has an instance.

    The folder has room for the host's first GPUs only, and the library would deny a container any other.
    """
    if any(map(_MIG_INSTANCE.fullmatch, sees)):
        return False
    if survey.error:
        return True
    seen = [
        card
        for card in survey.cards
        if any(name in (ALL, f"/dev/nvidia{card.minor}") or names_card(name, card.index, card.uuid) for name in sees)
    ] or survey.cards  # NVIDIA knows more kinds of name than we do
    shared = [card for card in seen if "MIG" not in card.problem]
    beyond = [card for card in shared if card not in survey.cards[: pages.MAX_CARDS]]
    if beyond:
        raise Refusal(
            f"The container names no cap and sees GPU {beyond[0].index}, but only a host's first {pages.MAX_CARDS} "
            "GPUs can be used that way. Set GPUSLICE_MEMORY, or GPUSLICE_GPUS for whole GPUs."
        )
    return bool(shared)


class Leftover:
    def __init__(self, run_folder: Path) -> None:
        self._root = run_folder / "unmanaged"
        self._folders = Folders(self._root)
        self._path = self._folders.path(_NAME)
        self._strangers: dict[str, deque[tuple[float, int]]] = defaultdict(deque)  # by GPU: when, and their MiB

    def admit(
        self,
        bundle: Path,
        sees: Sequence[str],
        survey: Survey,
        read: Callable[[], tuple[Ledger, Survey]],
        config: Config,
        library: Callable[[], Path],
    ) -> None:
        """Edits the OCI bundle of a container that sees these GPUs."""
        oci.open_devices(bundle, lambda: survey.minors_of(sees))
        if config.unmanaged != "allow" and (folder := self.folder(sees, survey, read, config)):
            oci.confine(bundle, folder, library())

    def folder(
        self, sees: Sequence[str], survey: Survey, read: Callable[[], tuple[Ledger, Survey]], config: Config
    ) -> Path | None:
        """The folder for such a container, or None if it is to run without the library."""
        if not _can_confine(sees, survey):
            return None
        with self._turn():
            if not (self._path / "limits").exists():
                self._create(*read(), config)  # read again, now that no grant can come between
        pages.mend(self._path)
        return self._path

    def held(self) -> dict[str, int]:
        """The MiB on each GPU, by those containers' own account. Empty while there is no folder."""
        return {uuid: usage.memory_bytes // MIB for uuid, usage in pages.read_usage(self._path).items()}

    def follow(self, ledger: Ledger, survey: Survey, config: Config) -> dict[str, int]:
        """Set the caps for `ledger`, which is saved by now, and only then return `held`.

        The library counts an allocation and then reads its cap, so of the two at least one sees the other.
        """
        with self._turn():
            uuids = list(self.held())
            if not uuids or survey.error:
                return {}
            caps = self._caps(ledger, survey, config)
            try:
                pages.update(self._path, [caps.get(uuid) or pages.Cap(uuid, _NOTHING) for uuid in uuids])
            except (OSError, ValueError) as error:
                log.error("The caps of the containers that name none cannot be written: %s", error)
            held = self.held()
            added = any(not card.lost and card.uuid not in held for card in survey.cards[: pages.MAX_CARDS])
            if added and not ledger.unmanaged and not any(held.values()):
                self._folders.remove(_NAME)  # the next container makes one with the new GPU
            return held

    def _create(self, ledger: Ledger, survey: Survey, config: Config) -> None:
        survey.check()
        for card in survey.cards:
            if card.lost:
                raise Refusal(f"The container gets no GPU while GPU {card.index} {card.problem}. See nvidia-smi.")
        caps = tuple(self._caps(ledger, survey, config).values())[: pages.MAX_CARDS]
        self._folders.create(_NAME, caps, mounted=True, common=True)

    def _caps(self, ledger: Ledger, survey: Survey, config: Config) -> dict[str, pages.Cap]:
        granted: Counter[str] = books.granted_mib(ledger)
        caps = {}
        for room in books.rooms(ledger, survey, config):
            strangers = self._lasting(room.uuid, room.outside_memory_mib - survey.unmanaged_mib.get(room.uuid, 0))
            left = max(_NOTHING, (room.memory_mib - granted[room.uuid] - strangers) * MIB)
            caps[room.uuid] = pages.Cap(room.uuid, left if granted[room.uuid] else _NO_CAP)
        return caps

    def _lasting(self, uuid: str, mib: int) -> int:
        """What processes with neither a share nor our library have held throughout the last readings."""
        readings, now = self._strangers[uuid], time.monotonic()
        while readings and readings[0][0] < now - _STRANGER_SECONDS:
            readings.popleft()
        readings.append((now, max(0, mib)))
        return min(mib for _, mib in readings)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Whoever makes the folder has read the ledger that the daemon saved, or the daemon finds the folder."""
        self._root.mkdir(0o711, parents=True, exist_ok=True)
        descriptor = os.open(self._root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
