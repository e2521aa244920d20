"""Why a task failed, as plain lines."""

from __future__ import annotations

from typing import Any, Mapping

from .._common.words import plain

MOST_CHARACTERS = 1500
# A task's variable for our callbacks: "last" for a message that ends the run, "above" for causes shown already.
SHOW = "_gpuslice_show"


class Endings:
    """Each host's last failure."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[str, ...]] = {}

    def failed(self, result: Any) -> None:
        is_shown = result.task.vars.get(SHOW) == "above"
        reasons = ["The table above has the causes."] if is_shown else causes(result.result)
        self._last[result.host.get_name()] = (f'at "{result.task_name}"', *reasons)

    def unreachable(self, result: Any) -> None:
        fix = "Check the host's address, its user and the key with `ansible -m ping`."
        self._last[result.host.get_name()] = ("unreachable", *causes(result.result), fix)

    def show(self, display: Any, stats: Any = None) -> None:
        """Once. An interrupted run has no `stats`."""
        last, self._last = self._last, {}
        # A failure that a rescue handled is in neither count.
        stopped = [host for host in sorted(last) if not stats or stats.failures.get(host) or stats.dark.get(host)]
        if not stopped:
            return
        hosts_by_ending: dict[tuple[str, ...], list[str]] = {}
        for host in stopped:
            hosts_by_ending.setdefault(last[host], []).append(host)
        display.banner(f"{len(stopped)} OF {len(stats.processed)} HOSTS DID NOT FINISH" if stats else "FAILED SO FAR")
        for (where, *reasons), hosts in hosts_by_ending.items():
            display.display("\n".join([f"{', '.join(hosts)}: {where}", *(f"  - {each}" for each in reasons), ""]))


def causes(result: Mapping[str, Any]) -> list[str]:
    if "censored" in result:
        return ["The task hides its result, which may hold a secret."]
    items = [item for item in result.get("results") or [] if isinstance(item, Mapping) and item.get("failed")]
    if items:
        return list(dict.fromkeys(cause for item in items for cause in causes(item)))
    message = result.get("msg") or "It gave no message."
    parts = list(message) if isinstance(message, list) else [message]
    parts += [result[name] for name in ("stderr", "module_stderr") if result.get(name)]
    return [_shortened(plain(str(part))) for part in parts]


def _shortened(line: str) -> str:
    return line if len(line) <= MOST_CHARACTERS else f"{line[:MOST_CHARACTERS]}..."
