"""Remembers on the controller what a check of a large file gave, so that each run need not read it again."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Callable

from gpuslice import native

_VERSION = 1


def once(path: Path, question: str, check: Callable[[], object]) -> str:
    """The answer of `check` as text, from an earlier call if the file has not changed. A failure is not kept."""
    record = native.cache_folder() / "checked" / hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    head = f"{_VERSION} {question} {_identity(path)}\n"
    with contextlib.suppress(OSError):
        text = record.read_text(errors="replace")
        if text.startswith(head) and text[len(head) :].endswith("\n"):
            return text[len(head) : -1]
    answer = str(check())
    with contextlib.suppress(OSError):  # without a cache, runs are only slower
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(f"{head}{answer}\n")
    return answer


def _identity(path: Path) -> str:
    """Nobody can set a file's ctime back."""
    with contextlib.suppress(OSError):
        found = path.stat()
        return f"{found.st_dev} {found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
    return ""
