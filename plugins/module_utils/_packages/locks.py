"""Finds out whether the package manager is free, without taking any of its locks."""

from __future__ import annotations

import fcntl
import os
import struct

from .._host.machine import Machine, attempts
from .._host.snapshot import PackageLock

LOCKED_FILES = (
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/apt/lists/lock",
    "/var/cache/apt/archives/lock",
    "/var/lib/rpm/.rpm.lock",
    "/usr/lib/sysimage/rpm/.rpm.lock",
)
PID_FILES = ("/run/yum.pid", "/var/lib/dnf/rpmdb_lock.pid", "/var/cache/dnf/metadata_lock.pid")
# struct flock of 64-bit Linux: type, whence, start, length, pid.
_FLOCK = struct.Struct("hhqqi4x")


def package_lock(machine: Machine, patience: float = 0) -> PackageLock | None:
    """The lock that is still held after at most `patience` seconds, with its holder."""
    for _ in attempts(patience, 1):
        if not (held := _held(machine)):
            break
    return held


def dpkg_interrupted(machine: Machine) -> bool:
    """dpkg's journal is not empty, which apt refuses to work with. That means nothing while dpkg runs."""
    return any(os.path.basename(name).isdigit() for name in machine.glob("/var/lib/dpkg/updates/*"))


def _held(machine: Machine) -> PackageLock | None:
    holders = {name: _locker(machine, name) for name in LOCKED_FILES}
    for name in PID_FILES:
        pid = machine.text(name).strip()
        holders[name] = int(pid) if pid.isdecimal() and machine.exists(f"/proc/{pid}") else None
    for name, holder in holders.items():
        if holder is not None:
            return {"file": name, "pid": holder, "command": machine.text(f"/proc/{holder}/comm").strip()}
    return None


def _locker(machine: Machine, name: str) -> int | None:
    try:
        with machine.path(name).open("rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except OSError:
        return None
    kind, *_, pid = _FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK else int(pid)
