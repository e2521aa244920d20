"""One run at a time on a host.

A run is many short tasks, none of which could hold a lock. So the controller keeps an idle shell on the host for as
long as the run lives, and the lock counts while that process exists. However the run ends, the lock ends with it.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from typing import Any, Mapping

from .machine import Machine, attempts

PATH = "/run/gpuslice-run.lock"
WAIT_SECONDS = 10
OPTION = {
    "type": "dict",
    "options": {"run": {"type": "str", "required": True}, "who": {"type": "str"}, "pid": {"type": "int"}},
}


def take(machine: Machine, run: str, who: str, pid: int | None) -> bool:
    """Whether `run` has the lock, for which its shell `pid` must live. Raises ValueError if another run keeps it."""
    for _ in attempts(WAIT_SECONDS, 0.2):
        with open(os.open(machine.path(PATH), os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            owner = _living_owner(machine, file.read())
            if owner and owner["run"] == run:
                return True
            if not owner:
                started = _started(machine, pid)
                if started:
                    file.seek(0)
                    file.truncate()
                    json.dump({"run": run, "who": who, "pid": pid, "started": started}, file)
                return bool(started)
    raise ValueError(
        f"Another run of gpuslice is at work on this host: {owner['who']}. Run again when it has ended. "
        f"If its controller has lost power or its network, end the process {owner['pid']} on this host."
    )


def _living_owner(machine: Machine, text: str) -> Mapping[str, Any]:
    with contextlib.suppress(ValueError, LookupError):
        owner: Mapping[str, Any] = json.loads(text)
        if _started(machine, owner["pid"]) == owner["started"]:
            return owner
    return {}


def _started(machine: Machine, pid: int | None) -> str:
    """Tells a process from a later one with its id. Empty once it has ended."""
    fields = machine.text(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return fields[19] if fields and fields[0] not in "ZX" else ""
