"""The files and commands of a host, behind one seam that tests can point at a folder."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping

# sudo and non-login shells often leave these out.
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# No program ends with these.
NOT_RUN, TIMED_OUT = -127, -124


class CommandError(ValueError):
    """Its text goes to the operator."""


@dataclass(frozen=True)
class Output:
    status: int
    text: str
    errors: str = ""

    def failure(self, *command: str) -> CommandError:
        return CommandError(f"`{' '.join(command)}` failed: {(self.errors or self.text).strip()[-600:]}")


@dataclass(frozen=True)
class Machine:
    root: Path = Path("/")
    search_path: str = SYSTEM_PATH

    @classmethod
    def on_path(cls) -> Machine:
        """One that finds programs as its caller's shell would."""
        return cls(search_path=os.environ.get("PATH") or SYSTEM_PATH)

    def path(self, name: str) -> Path:
        return self.root / name.lstrip("/")

    def glob(self, pattern: str) -> list[str]:
        return sorted(f"/{path.relative_to(self.root)}" for path in self.root.glob(pattern.lstrip("/")))

    def exists(self, name: str) -> bool:
        return os.path.exists(self.path(name))

    def text(self, name: str) -> str:
        """A file's text; empty where it cannot be read."""
        try:
            return self.path(name).read_text(encoding="utf-8-sig", errors="replace")
        except OSError:
            return ""

    def open_files(self, pid: int | str) -> Iterator[str]:
        """What a process's descriptors lead to. It may end, or close one, meanwhile."""
        with contextlib.suppress(OSError):
            for descriptor in self.path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    yield os.readlink(descriptor)

    def which(self, command: str) -> str | None:
        return shutil.which(command, path=self.search_path)

    def run(
        self,
        command: str,
        *arguments: str,
        timeout: float | None = 60,
        environment: Mapping[str, str | None] | None = None,
        text: str = "",
    ) -> Output:
        """The one way to run a command to its end. `text` is its input, and a variable that is None is taken out."""
        variables = {**os.environ, "LC_ALL": "C", "LANGUAGE": "C", **(environment or {})}
        if (program := self.which(command)) is None:
            return Output(NOT_RUN, "", f"{command} is not installed")
        try:
            process = subprocess.Popen(
                [program, *arguments],
                stdin=subprocess.PIPE if text else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={name: value for name, value in variables.items() if value is not None},
            )
            output, errors = process.communicate(text.encode(), timeout)
        except OSError as error:
            return Output(NOT_RUN, "", f"{command} can't be run: {error.strerror}")
        except subprocess.TimeoutExpired:
            # Not waited for: a process stuck in a hung driver ignores even this signal.
            process.kill()
            return Output(TIMED_OUT, "", f"{os.path.basename(command)} gave no answer within {timeout:g} s")
        # Not in text mode, which would change the line ends of an image's manifest, and so its digest.
        return Output(process.returncode, output.decode(errors="replace"), errors.decode(errors="replace"))

    def require(self, *command: str) -> None:
        if (done := self.run(*command, timeout=120)).status:
            raise done.failure(*command)


def attempts(seconds: float, pause: float) -> Iterator[None]:
    """For a loop that tries at once, and again until `seconds` are over."""
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() < deadline:
        time.sleep(pause)
        yield


def takes_lock(descriptor: int, seconds: float) -> bool:
    for _ in attempts(seconds, 0.2):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False
