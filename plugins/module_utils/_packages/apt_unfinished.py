"""Settles an apt transaction of ours that was killed. dpkg's state after anybody else's is left to the operator."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, Iterator, Mapping

from .._host import atomic
from .._host.machine import Machine, takes_lock
from .specs import PackageError

RECORD = "/var/lib/gpuslice-apt.json"
VERSION = 1
_ABSENT = ("not-installed", "config-files")
_UNPACKED = ("unpacked", "half-configured", "triggers-awaited", "triggers-pending", "installed")


@contextlib.contextmanager
def turn(machine: Machine, patience: float) -> Iterator[None]:
    """A module outlives the controller that started it, and may still be at work when the next run comes."""
    folder = os.open(machine.path("/var/lib/dpkg"), os.O_RDONLY)
    try:
        if not takes_lock(folder, patience):
            raise PackageError(
                f"An earlier run is still installing packages after {patience:g} s. Run again when it has ended."
            )
        yield
    finally:
        os.close(folder)


@contextlib.contextmanager
def recorded(machine: Machine, transaction: Mapping[str, Any]) -> Iterator[None]:
    """Only a kill leaves the record. A failure is reported to the operator, and is theirs to fix."""
    path = machine.path(RECORD)
    atomic.write(path, json.dumps({"version": VERSION, **transaction}).encode(), 0o644)
    try:
        yield
    finally:
        path.unlink()


def read(machine: Machine) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(machine.text(RECORD))
    except ValueError:  # an earlier release was killed while it wrote this, and so before apt started
        return {"new": [], "start_services": True}
    if record["version"] != VERSION:
        raise PackageError(f"{RECORD} has version {record['version']}. Run the gpuslice that wrote it.")
    return record


def states(machine: Machine) -> dict[str, str]:
    listing = machine.run("dpkg-query", "--show", "--showformat=${Package} ${Status}\\n")
    return {row[0]: row[-1] for row in map(str.split, listing.text.splitlines()) if row[-1] not in _ABSENT}


def to_take_out(new: list[str], found: Mapping[str, str]) -> list[str]:
    """A part of the `new` packages can't be configured, or passes for another's install. All of them can be."""
    if all(found.get(name) in _UNPACKED for name in new):
        return []
    present = [name for name in new if name in found]
    # With none of them half done, somebody has tidied up since, and may be using them.
    return [] if all(found[name] == "installed" for name in present) else present
