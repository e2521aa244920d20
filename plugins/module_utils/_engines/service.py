"""A container engine's systemd unit and config file."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

from .._host import atomic, systemd
from .._host.machine import SYSTEM_PATH, CommandError, Machine, attempts
from . import secrets

MACHINE = Machine()
MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 32
START_SECONDS = 60

_PROPERTIES = (
    "LoadState,UnitFileState,MainPID,ExecStart,ExecStartPre,Environment,EnvironmentFiles,KillMode,RequiredBy,BoundBy"
)


class EngineError(Exception):
    """Its text goes to the operator."""


@dataclass(frozen=True)
class Unit:
    name: str
    exists: bool = False
    enabled: bool = False
    started: float | None = None  # by the clock that dates files; None while it is stopped
    arguments: tuple[str, ...] = ()  # of its next start, which may differ from the running process's
    kills_children: bool = False
    dependents: tuple[str, ...] = ()  # units that restart with it
    pid: str = "0"
    before_start: str = ""  # its ExecStartPre, as systemd shows it

    @property
    def running(self) -> bool:
        return self.started is not None


def read_unit(name: str) -> Unit:
    shown = systemd.show(MACHINE, _PROPERTIES, name)[0]
    if shown.get("LoadState") != "loaded":
        return Unit(name)
    variables = dict(entry.partition("=")[::2] for entry in _words(shown.get("Environment", "")))
    for file in shown.get("EnvironmentFiles", shown.get("EnvironmentFile", "")).splitlines():
        variables.update(_environment_file(file.rpartition(" (")[0]))
    command = re.search(r"argv\[\]=(.*?) ; ignore_errors", shown.get("ExecStart", "").rpartition("\n")[2])
    line = re.sub(r"\$\{?(\w+)\}?", lambda match: variables.get(match[1], ""), command[1] if command else "")
    return Unit(
        name=name,
        exists=True,
        enabled=shown.get("UnitFileState") == "enabled",
        started=systemd.start_time(shown.get("MainPID", "0")),
        arguments=tuple(_words(line)),
        kills_children=shown.get("KillMode") not in ("process", "none"),
        dependents=tuple(f"{shown.get('RequiredBy', '')} {shown.get('BoundBy', '')}".split()),
        pid=shown.get("MainPID", "0"),
        before_start=shown.get("ExecStartPre", ""),
    )


def control(action: str, unit: Unit) -> None:
    """Reload or restart the unit. A failure carries the daemon's own last words."""
    if action == "restart":
        # After a few failed starts systemd refuses the next, even with a corrected file.
        systemd.control(MACHINE, "reset-failed", unit.name, check=False)
    try:
        systemd.control(MACHINE, action, unit.name)
    except CommandError as error:
        said = last_words(unit)
        raise EngineError(f"`systemctl {action} {unit.name}` failed: {said}" if said else str(error)) from None


def restart_cri(unit: Unit, unmet: Callable[[], list[str]], undo: Callable[[], None], why: str) -> None:
    """Restart what serves CRI. If something is unmet then, undo the change and restart again."""
    try:
        control("restart", unit)
        wait_for(lambda: [item for item in unmet() if item == "CRI"], START_SECONDS)
        if missing := unmet():
            raise EngineError(f"After a restart, {unit.name} does not show {', '.join(missing)}. {why}")
    except EngineError as error:
        undo()
        try:
            control("restart", unit)
        except EngineError:
            raise EngineError(f"{error} Its files are as they were, and it fails with those too.") from error
        raise EngineError(
            f"{error} Its files are as they were, and it runs. See `journalctl -u {unit.name}`."
        ) from error


def last_words(unit: Unit) -> str:
    log = systemd.log(MACHINE, unit.name)
    # Both engines log their whole configuration, passwords included, in one long line.
    lines = [line for line in log.splitlines() if not re.search("with config|starting cri|reloaded config", line, re.I)]
    return secrets.log_shown("\n".join(lines))


def wait_for(unmet: Callable[[], list[str]], seconds: float) -> list[str]:
    """Ask until nothing is unmet or the time is over, and give the last answer."""
    for _ in attempts(seconds, 0.2):
        if not (problems := unmet()):
            break
    return problems


def require_program(path: str) -> None:
    if not which(path):
        raise EngineError(
            f"The runtime {path} is not installed, and containers would not start with it. Nothing was changed. "
            "Install it first; the role vgpu installs gpuslice-runtime."
        )


def flags(arguments: tuple[str, ...]) -> dict[str, list[str]]:
    """Each flag with its values. One without a value has "true"."""
    found: dict[str, list[str]] = {}
    for argument, following in zip(arguments, (*arguments[1:], "-")):
        if argument.startswith("-"):
            name, equals, value = argument.partition("=")
            found.setdefault(name, []).append(value if equals else "true" if following.startswith("-") else following)
    return found


def read_text(path: str) -> str | None:
    """The file as it is, byte order mark and line ends included, or None if there is none."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise EngineError(f"{path} is larger than 1MiB, which no config file is. Check the path.")
        return content.decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise EngineError(f"{path}, line {line}, is not UTF-8. It was left as it is; save it as UTF-8.") from error
    except OSError as error:
        raise EngineError(f"{path} can't be read: {error}. It must be a text file in UTF-8.") from error


def refuse_deep(data: Any, path: str) -> None:
    level = [data]
    for _ in range(MAX_DEPTH):
        nested = (it.values() if isinstance(it, dict) else it for it in level if isinstance(it, (dict, list)))
        level = [item for items in nested for item in items]
    if any(isinstance(it, (dict, list)) for it in level):
        raise too_deep(path)


def too_deep(path: str) -> EngineError:
    return EngineError(
        f"{path} is nested more than {MAX_DEPTH} levels deep, which no setting of an engine is. It was left as it is; "
        "fix it and run again."
    )


def write_text(path: str, text: str | None, mode: int | None = None) -> None:
    """Replace the file at once, or with None remove it. A link stays a link; owner and label stay too."""
    target = Path(path).resolve()
    if text is None:
        target.unlink(missing_ok=True)
        return
    old = target.stat() if target.exists() else None
    with atomic.replacing(target, old.st_mode if old and mode is None else mode) as file:
        file.write(text.encode())
        if old:
            os.fchown(file.fileno(), old.st_uid, old.st_gid)
            # An access list would open a file that is to be private.
            for name in ("security.selinux", *(["system.posix_acl_access"] if mode is None else [])):
                with contextlib.suppress(OSError):
                    os.setxattr(file.fileno(), name, os.getxattr(target, name))


def changed_since_start(path: str, unit: Unit) -> bool:
    """By the inode's date: a package or `cp -p` gives a new file an old modification time."""
    return unit.started is not None and os.path.exists(path) and os.stat(path).st_ctime > unit.started


def which(name: str) -> str | None:
    """sudo may leave out folders that a unit has on its PATH."""
    return shutil.which(name, path=f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}")


def _environment_file(path: str) -> dict[str, str]:
    with contextlib.suppress(OSError):
        text = Path(path).read_text(errors="replace").replace("\\\n", " ")
        lines = re.findall(r"""^[ \t]*(\w+)[ \t]*=[ \t]*("[^"]*"|'[^']*'|.*)""", text, re.MULTILINE)
        return {name: value.strip().strip("\"'") for name, value in lines}
    return {}


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()
