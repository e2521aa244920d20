"""The rows that every verification module returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Iterable, Mapping, Sequence

OK, FAILED, SKIPPED = "ok", "failed", "skipped"
NOTHING = "-"
CHECK_MODE = "check mode starts nothing"


@dataclass(frozen=True)
class Figures:
    """A cap's row in numbers."""

    wanted: float
    measured: float
    unit: str


@dataclass(frozen=True)
class Row:
    card: str
    check: str
    wanted: str
    measured: str
    verdict: str
    why: str = ""
    figures: Figures | None = None


@dataclass(frozen=True)
class Check:
    """A row that has no verdict yet."""

    card: str
    name: str
    wanted: str

    def judged(self, measured: str, fault: str, figures: Figures | None = None) -> Row:
        """The row is ok when `fault` is empty."""
        return Row(self.card, self.name, self.wanted, measured, FAILED if fault else OK, fault, figures)

    def failed(self, why: str) -> Row:
        return Row(self.card, self.name, self.wanted, NOTHING, FAILED, why)

    def skipped(self, why: str) -> Row:
        return Row(self.card, self.name, self.wanted, NOTHING, SKIPPED, why)


def result(rows: Iterable[Row]) -> dict[str, Any]:
    """A module's result: failed, with each cause, if any row failed."""
    listed = [asdict(row) for row in rows]
    causes = failures(listed)
    return {"changed": False, "failed": bool(causes), "rows": listed, "msg": "\n".join(causes) or summary(listed)}


def failures(rows: Iterable[Mapping[str, str]]) -> list[str]:
    return [f"{subject(row)}: {row['why']}" for row in rows if row["verdict"] == FAILED]


def summary(rows: Sequence[Mapping[str, str]]) -> str:
    return ", ".join(f"{sum(row['verdict'] == verdict for row in rows)} {verdict}" for verdict in (OK, FAILED, SKIPPED))


def subject(row: Mapping[str, str]) -> str:
    return row["check"] if row["card"] == NOTHING else f"GPU {row['card']}, {row['check']}"
