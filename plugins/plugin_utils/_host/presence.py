"""Keeps an idle shell on a host for as long as this run lives. The host's lock on runs rests on that process."""

from __future__ import annotations

import getpass
import os
import re
import select
import shlex
import socket
import subprocess
from pathlib import Path
from typing import Any, NamedTuple, Sequence

from ansible import constants

# Ansible makes this folder anew for each run. Its name tells this run's snapshot from one in a fact cache.
RUN = Path(constants.DEFAULT_LOCAL_TMP).name
# It also looks for Python as Ansible would, which so needs no call of its own for that.
_SCRIPT = 'for name; do found=$(command -v "$name") && break; done; echo "gpuslice-run $$ $found"; read -r end'
_GREETING = re.compile(r"gpuslice-run (\d+) (/.*\S)?")
_START_SECONDS = 30

# Ansible's main process imports this module, and alone keeps the pipe's other end. Each shell ends when that closes.
_UNTIL_THE_END, _alive = os.pipe()
_held = [_alive]
os.register_at_fork(after_in_child=lambda: os.close(_held.pop()) if _held else None)


class Shell(NamedTuple):
    pid: int | None = None
    python: str | None = None


def claim(pid: int | None) -> dict[str, Any]:
    """The argument of run_lock.take. `pid` is that of a new shell."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return {"run": RUN, "who": f"started by {user} on {socket.gethostname()}", "pid": pid}


def start(connection: Any, pythons: Sequence[str] = ()) -> Shell:
    """A new shell on the connection's host, with the first of `pythons` that it finds if that is over SSH."""
    shell = ["/bin/sh", "-c", _SCRIPT, "gpuslice-run"]
    if connection.transport != "ssh":
        return _greeted(shell) if connection.transport == "local" else Shell()
    shell += pythons
    if not connection.get_option("password") and (started := _greeted(_over_ssh(connection, shell))).pid:
        return started
    # The shell may ask for nothing. So Ansible deals with passwords and host keys, and the shell shares its connection.
    connection.exec_command("true", sudoable=False)
    return _greeted(_over_ssh(connection, shell))


def _greeted(command: Sequence[Any]) -> Shell:
    process = subprocess.Popen(
        command, stdin=_UNTIL_THE_END, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0
    )
    assert process.stdout
    with process.stdout as output:
        # A login script may print first.
        while select.select([output], [], [], _START_SECONDS)[0] and (line := output.readline()):
            if greeting := _GREETING.search(os.fsdecode(line)):
                return Shell(int(greeting[1]), greeting[2])
    process.kill()
    return Shell()


def _over_ssh(connection: Any, shell: Sequence[str]) -> list[Any]:
    program = connection.get_option("ssh_executable")
    connection.host = connection.get_option("host") or connection.host  # as Ansible does: the task may be delegated
    whole = connection._build_command(program, "ssh", connection.host, f"exec {shlex.join(shell)}")
    return [program, "-o", "BatchMode=yes", "-T", *whole[whole.index(os.fsencode(program)) + 1 :]]
