"""Keeps the picture of the cluster in step with the API's watches. It is the extender's only state."""

from __future__ import annotations

import gc
import threading
from contextlib import contextmanager
from typing import Callable, Iterator

from gpuslice.kube import pods
from gpuslice.kube.api import LIVE_PODS, Api, ApiError, follow
from gpuslice.kube.dialects import Table
from gpuslice.kube.names import NODE_LABEL, Json
from gpuslice.kube.placement.cluster import Cluster, read_node, slots_of
from gpuslice.request import Refusal

ECHO_SECONDS = 4  # the scheduler gives an extender 5 by default


class Picture:
    """Hold `lock` to use `cluster`."""

    def __init__(self, table: Table, placement: str) -> None:
        self.lock = threading.Lock()
        self.cluster = Cluster(placement)
        self._table = table
        self._unlisted = {"nodes", "pods"}
        self._node_uids: dict[str, str] = {}
        self._pods_complete = threading.Event()
        self._echoes: dict[str, threading.Event] = {}  # by a claim's stamp

    def loops(self, api: Api) -> list[Callable[[], object]]:
        return [
            lambda: follow(api.nodes(), self.put_node, self.nodes_listed),
            lambda: follow(api.pods(field_selector=LIVE_PODS), self.put_pod, self.pods_listed, self.pods_lost),
        ]

    def problem(self) -> str:
        unlisted = " and ".join(sorted(self._unlisted))
        return unlisted and f"gpuslice's extender has not listed the {unlisted} yet."

    @contextmanager
    def echo(self, claim: pods.Claim) -> Iterator[None]:
        """Write the claim inside this. It ends when the picture shows that write, and so all before it."""
        seen = self._echoes[claim.stamp] = threading.Event()
        try:
            yield
            # A list gives pods in the order of their names, so one that is under way proves nothing.
            if not (seen.wait(ECHO_SECONDS) and self._pods_complete.wait(ECHO_SECONDS)):
                raise ApiError(0, f"The watch on pods is more than {ECHO_SECONDS} s behind the API server.")
        finally:
            del self._echoes[claim.stamp]

    def put_node(self, node: Json, exists: bool) -> None:
        meta = node["metadata"]
        name, is_ours = meta["name"], exists and NODE_LABEL in (meta.get("labels") or ())
        known = read_node(node, self._table) if is_ours else None
        with self.lock:
            self._node_uids[name] = meta["uid"]
            self.cluster.set_node(name, known)
            self.cluster.set_slots(name, slots_of(node) if exists else 0)
            if not self._unlisted:
                self.cluster.offer(name)  # now, rather than while the scheduler waits

    def put_pod(self, pod: Json, exists: bool) -> None:
        uid, known = pod["metadata"]["uid"], self.read(pod) if exists else None
        with self.lock:
            if pod["spec"].get("serviceAccountName") == "gpuslice-device-plugin":
                self.cluster.set_plugin(uid, pod["spec"].get("nodeName", "") if exists and pods.is_ready(pod) else "")
            if known is None or not known.node or known != self.cluster.pods.get(uid):
                self.cluster.set_pod(uid, known)
        if known and known.claim and (seen := self._echoes.get(known.claim.stamp)):
            seen.set()

    def nodes_listed(self, uids: set[str]) -> None:
        with self.lock:
            for name in [name for name, uid in self._node_uids.items() if uid not in uids]:
                del self._node_uids[name]
                self.cluster.set_node(name, None)
                self.cluster.set_slots(name, 0)
            self._listed("nodes")

    def pods_lost(self) -> None:
        self._pods_complete.clear()

    def pods_listed(self, uids: set[str]) -> None:
        with self.lock:
            self.cluster.keep_only(uids)
            self._listed("pods")
        self._pods_complete.set()

    def read(self, pod: Json) -> pods.GpuPod | None:
        try:
            return pods.read(pod, self._table)
        except Refusal:
            return None  # it is never granted anything, and the filter tells its owner why

    def _listed(self, kind: str) -> None:
        if self._unlisted <= {kind}:
            for name in self.cluster.nodes:
                self.cluster.offer(name)
            # The picture has no cycles, and a collection that walked it would stall a call for 100 ms.
            gc.freeze()
        self._unlisted = self._unlisted - {kind}
