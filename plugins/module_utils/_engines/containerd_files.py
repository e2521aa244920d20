"""The files that containerd reads. Hosts have no TOML library, so the controller says what they import."""

from __future__ import annotations

import glob
import os
from typing import Sequence

from .record import SUFFIX
from .service import EngineError

MAX_FILES = 100


def in_order(root: str, imports: Sequence[str]) -> list[str]:
    """config.toml, and what the absolute patterns in `imports` match. A later file wins."""
    found = {os.path.realpath(root): root}
    for pattern in imports:
        for name in sorted(glob.glob(pattern)) if "*" in pattern else [pattern]:
            if not name.endswith(SUFFIX):
                found.setdefault(os.path.realpath(name), name)
    if len(found) > MAX_FILES:
        raise EngineError(f"{root} imports more than {MAX_FILES} files. Check its `imports`.")
    return list(found.values())
