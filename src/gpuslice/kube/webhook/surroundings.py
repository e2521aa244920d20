"""What the webhook knows of the cluster, kept in step with the API's watches."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass
from typing import Callable, Mapping

from gpuslice.kube import report, selection
from gpuslice.kube.api import Api, Mirror
from gpuslice.kube.dialects import RESOURCES, Table
from gpuslice.kube.names import NODE_LABEL, REPORT_ANNOTATION, SLOTS, Json
from gpuslice.kube.webhook import quotas
from gpuslice.request import Refusal

LEASE_SECONDS = 30  # a leader renews every 2, and another takes over after 15


@dataclass(frozen=True)
class _Node:
    name: str
    labels: Mapping[str, str]
    largest_mib: int


class Surroundings:
    def __init__(self, table: Table = RESOURCES, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self.nodes = Mirror(self._node)
        self.quotas = Mirror(lambda quota: quotas.read(quota, table))
        self.device_classes = Mirror(lambda each: each["spec"].get("extendedResourceName") == SLOTS or None)
        # By our own clock, since the leader's may be wrong.
        self.leases = Mirror(lambda lease: clock() if (lease.get("spec") or {}).get("holderIdentity") else None)

    def loops(self, api: Api, namespace: str) -> list[Callable[[], object]]:
        return [
            lambda: self.nodes.follow(api.nodes(label_selector=NODE_LABEL)),
            lambda: self.quotas.follow(api.quotas()),
            lambda: self.device_classes.follow(api.device_classes()),
            lambda: self.leases.follow(api.lease(namespace, "gpuslice-scheduler")),
        ]

    def problem(self) -> str:
        mirrors = (self.nodes, self.quotas, self.device_classes, self.leases)
        return "" if all(mirror.is_listed for mirror in mirrors) else "gpuslice's webhook has not read the cluster yet."

    def quotas_of(self, namespace: str) -> list[quotas.Quota]:
        return [quota for quota in self.quotas.values() if quota.namespace == namespace]

    def largest_mib(self) -> int:
        """0 while no node has reported a GPU."""
        return max((node.largest_mib for node in self.nodes.values()), default=0)

    def slots_come_from_dra(self) -> bool:
        return bool(self.device_classes.values())

    def competes_with_shares(self, spec: Json) -> bool:
        """Whether our scheduler could put a share on a GPU at the moment when another one counts on it for this pod."""
        is_scheduling = any(self._clock() - renewed < LEASE_SECONDS for renewed in self.leases.values())
        return is_scheduling and any(selection.may_run_on(spec, node.name, node.labels) for node in self.nodes.values())

    def _node(self, node: Json) -> _Node:
        meta = node["metadata"]
        before = self.nodes.get(meta["uid"])
        largest = before.largest_mib if before else 0  # a node that is out of order makes no GPU cheaper in a quota
        with contextlib.suppress(Refusal):
            rooms = report.read((meta.get("annotations") or {}).get(REPORT_ANNOTATION)).rooms
            largest = max((room.memory_mib for room in rooms), default=0)
        return _Node(meta["name"], meta.get("labels") or {}, largest)
