"""The events that a change in a node's report calls for. Pure.

The last report is on the node object, so a restarted plugin repeats no event and misses none.
"""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import Iterator, Mapping, Sequence

from gpuslice.kube.names import SPILL_ANNOTATION, Json
from gpuslice.kube.pods import MALFORMED, GpuPod
from gpuslice.kube.report import EXCLUDED
from gpuslice.units import format_mib

REFUSAL_SECONDS = 600  # between the events about one container's refused allocations


@dataclass(frozen=True)
class Event:
    about: Json  # an object reference
    reason: str
    message: str
    warning: bool = False


class News:
    def __init__(self, node: str) -> None:
        # `kubectl describe node` looks for the node's name in the place of its UID, as the kubelet writes it.
        self._node = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node}
        self._reason = ""  # of the last report's error
        self._cards: dict[str, Json] = {}
        self._told: set[tuple[str, str, str]] = set()
        self._uncapped: set[str] = set()
        self._refusals: dict[tuple[str, str], tuple[int, float]] | None = None  # the count last told, and when

    def after(self, text: str, pods: Mapping[str, GpuPod]) -> list[Event]:
        """What is new in this report. One of another release has no news."""
        try:
            report = json.loads(text)
            events = list(self._about_error(report, pods))
            if "cards" in report:
                events += [*self._about_cards(report, pods), *self._about_pods(report, pods)]
        except MALFORMED:
            return []
        return events

    def of_uncapped(self, containers: Sequence[Json], pods: Mapping[str, GpuPod]) -> list[Event]:
        """For those that the daemon has found running without their caps."""
        new = [each for each in containers if each["id"] not in self._uncapped and each["pod"]]
        self._uncapped = {each["id"] for each in containers}
        return [
            Event(pods[each["pod"]["uid"]].reference, "Uncapped", each["message"], warning=True)
            for each in new
            if each["pod"]["uid"] in pods
        ]

    def of_refusals(self, shares: Sequence[Json], pods: Mapping[str, GpuPod], now: float) -> list[Event]:
        """For allocations that a cap has refused. Those from before the first call were told by another plugin."""
        events, before, self._refusals = [], self._refusals, {}
        for share in shares:
            count, key = share.get("refused_allocations") or 0, (share["id"], share["card"])
            told, at = (count, -math.inf) if before is None else before.get(key, (0, -math.inf))
            pod = pods.get(share["pod"]["uid"]) if share["pod"] else None
            if pod and count and count != told and now - at >= REFUSAL_SECONDS:
                told, at = count, now
                message = (
                    f"Container {share['pod']['container']} was refused {count} allocation(s) of GPU memory beyond its "
                    f"cap of {format_mib(share['memory_mib'])}. Raise the cap, or set {SPILL_ANNOTATION}."
                )
                events.append(Event(pod.reference, "AllocationRefused", message, warning=True))
            self._refusals[key] = min(told, count), at  # a new run counts from 0
        return events

    def _about_error(self, report: Json, pods: Mapping[str, GpuPod]) -> Iterator[Event]:
        error, reason = report.get("error") or "", report.get("reason") or "CardsUnavailable"
        if error and reason != self._reason:
            yield Event(self._node, reason, f"The node takes no new GPU pod. {error}", warning=True)
            for pod in pods.values():
                message = f"No GPU container can start or restart on {self._node['name']}. {error}"
                yield Event(pod.reference, reason, message, warning=True)
        elif self._reason and not error:
            yield Event(self._node, "CardsAvailable", "The node takes GPU pods again.")
        self._reason = error and reason

    def _about_cards(self, report: Json, pods: Mapping[str, GpuPod]) -> Iterator[Event]:
        gone = {uuid: {**card, "unusable": "is no longer listed by the driver"} for uuid, card in self._cards.items()}
        cards = {**gone, **{card["uuid"]: card for card in report["cards"]}}
        for uuid, card in cards.items():
            before, now = self._cards.get(uuid, {}).get("unusable", ""), card["unusable"]
            if now == before or EXCLUDED in (before, now):
                continue
            name = f"GPU {card['index']} ({uuid})"
            if card.get("cordoned") and card is not gone.get(uuid):
                yield Event(self._node, "CardCordoned", f"{name} {now}. It takes no new pod.")
            elif now:
                yield Event(self._node, "CardWithdrawn", f"{name} {now}. It takes no new pod.", warning=True)
                on_it = {share["pod"]["uid"] for share in report["shares"] if share["pod"] and share["card"] == uuid}
                for uid in sorted(on_it & pods.keys()):
                    message = f"The pod's GPU {card['index']} ({uuid}) {now}. Delete the pod to have it placed anew."
                    yield Event(pods[uid].reference, "GpuFailed", message, warning=True)
            else:
                yield Event(self._node, "CardReturned", f"{name} takes pods again.")
        self._cards = cards

    def _about_pods(self, report: Json, pods: Mapping[str, GpuPod]) -> Iterator[Event]:
        """The scheduler tells a pod of its own grant. This is for a pod without one, and one that the daemon moved."""
        shares = {
            (share["pod"]["uid"], share["pod"]["container"], share["card"]): share
            for share in report["shares"]
            if share["pod"]
        }
        for (uid, container, uuid), share in shares.items():
            pod = pods.get(uid)
            if pod is None or (uid, container, uuid) in self._told or uuid not in self._cards:
                continue
            if all(grant.card != uuid for grant in pod.grants.get(container, ())):
                card = f"GPU {self._cards[uuid]['index']} ({uuid}) on {self._node['name']}"
                yield Event(pod.reference, "Granted", f"Container {container} has {_amount(share)} of {card}.")
        self._told = set(shares)


def _amount(share: Json) -> str:
    compute = f" and {share['compute']}%" if share["compute"] else ""
    return "all" if share["whole"] else format_mib(share["memory_mib"]) + compute
