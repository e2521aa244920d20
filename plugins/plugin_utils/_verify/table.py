"""The table of all hosts' rows."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, Iterable, Mapping, Sequence

from ...module_utils._verify.rows import FAILED, NOTHING, Check, summary
from .._common.words import plain


def rows_of_tasks(results: Mapping[str, Mapping[str, Any]]) -> list[dict[str, str]]:
    """One host's rows, from its registered results by module name. A module that gave no rows did not pass."""
    rows: list[dict[str, str]] = []
    for name, outcome in results.items():
        message = str(outcome.get("msg", "It gave no result."))
        if outcome.get("unreachable"):
            return [*rows, asdict(Check(NOTHING, "connection", "reachable").judged("unreachable", message))]
        rows += outcome["rows"] if "rows" in outcome else [asdict(Check(NOTHING, name, "runs").failed(message))]
    return sorted(rows, key=lambda row: (row["card"] == NOTHING, len(row["card"]), row["card"]))


def rows_or_absence(rows: Sequence[Mapping[str, Any]] | None) -> Sequence[Mapping[str, Any]]:
    """A host with None never got as far as verification."""
    absent = Check(NOTHING, "provisioning", "finished").failed("The host failed or was unreachable earlier in the run.")
    return [asdict(absent)] if rows is None else rows


def table(rows_by_host: Mapping[str, Sequence[Mapping[str, Any]] | None], every_row: bool = False) -> list[str]:
    """A line for each host, then the rows that failed, then each distinct reason once."""
    hosts = {host: rows_or_absence(its_rows) for host, its_rows in rows_by_host.items()}
    rows = [{**row, "host": host} for host, its_rows in hosts.items() for row in its_rows]
    reasons = {why: at for at, why in enumerate(dict.fromkeys(plain(row["why"]) for row in rows if row["why"]), 1)}

    def marks(rows: Iterable[Mapping[str, Any]]) -> str:
        return "".join(f" [{number}]" for number in sorted({reasons[plain(row["why"])] for row in rows if row["why"]}))

    overview = [
        [
            host,
            str(len({row["card"] for row in its_rows} - {NOTHING})),
            *(_measured(its_rows, check) for check in ("memory cap", "compute cap")),
            summary(its_rows) + marks(its_rows),
        ]
        for host, its_rows in hosts.items()
    ]
    details = [
        [*(row[column] for column in ("host", "card", "check", "wanted", "measured")), row["verdict"] + marks([row])]
        for row in rows
        if every_row or row["verdict"] == FAILED
    ]
    return [
        *_aligned([["HOST", "GPUS", "MEMORY CAP", "COMPUTE CAP", "CHECKS"], *overview]),
        *(_aligned([["HOST", "GPU", "CHECK", "WANTED", "MEASURED", "VERDICT"], *details]) if details else ()),
        *(f"[{number}] {why}" for why, number in reasons.items()),
        summary(rows),
    ]


def _measured(rows: Sequence[Mapping[str, Any]], check: str) -> str:
    """Of the GPU that is farthest from its cap."""
    found = [row["figures"] for row in rows if row["check"] == check and row.get("figures")]
    worst = max(found, key=lambda each: abs(each["measured"] - each["wanted"]), default=None)
    if not worst:
        return NOTHING
    return f"{worst['measured']:g} of {worst['wanted']:g}{'' if worst['unit'] == '%' else ' '}{worst['unit']}"


def _aligned(lines: list[list[str]]) -> list[str]:
    cells = [list(map(plain, line)) for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return [*("  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip() for line in cells), ""]
