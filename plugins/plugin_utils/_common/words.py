"""Names and hosts' texts, as messages show them."""

from typing import Iterable


def listed(names: Iterable[str], most: int = 20) -> str:
    every = sorted(set(names))
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if every[most:] else "")


def plain(text: str) -> str:
    """Text from a host must not break a line or drive the terminal."""
    return " ".join("".join(char if char.isprintable() else " " for char in str(text)).split())
