"""Whether the controller has the Python packages of meta/requirements.txt, which ansible-galaxy does not install."""

from __future__ import annotations

import importlib.metadata
import shlex
import sys

from .. import ROOT

FILE = ROOT / "meta/requirements.txt"
FIX = f"Run: {shlex.join([sys.executable, '-m', 'pip', 'install', '-r', str(FILE)])}"


def problems() -> list[str]:
    """Another version counts too: most of these go into our image, which has run with only the pinned ones."""
    pins = dict(line.split("==") for line in FILE.read_text(encoding="utf-8").splitlines() if "==" in line)
    if (ROOT / "native/prebuilt").exists():  # a bundle's toolkit needs no compiler
        del pins["ziglang"]
    unmet = [
        f"{name} {wanted}" + (f" (it has {found})" if found else "")
        for name, wanted in pins.items()
        if (found := _version(name)) != wanted
    ]
    return [f"The controller's Python lacks {', '.join(unmet)}. {FIX}"] if unmet else []


def _version(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return ""
