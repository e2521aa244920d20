"""The device plugin's side towards the API: pods go down to the daemon, and its report goes up to the node object."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Callable, NoReturn, Sequence

from gpuslice import client
from gpuslice.kube import node_object, pods, report
from gpuslice.kube.api import LIVE_PODS, Api, ApiError, Mirror, follow
from gpuslice.kube.device_plugin import checkpoint, slots
from gpuslice.kube.device_plugin.news import Event, News
from gpuslice.kube.dialects import RESOURCES, Table
from gpuslice.kube.names import DRA_DRIVER, REPORT_ANNOTATION, SLOTS, Json
from gpuslice.request import Refusal

log = logging.getLogger(__name__)

POLL_SECONDS = 3  # how late the cluster learns of a share that Docker took
RESTART_SECONDS = 10  # for so long a silent daemon keeps its slots: the kubelet fails a pod that finds none for good
MAX_UNSENT_EVENTS = 256  # the oldest are dropped
_DRA_APIS = ("v1", "v1beta1")  # from Kubernetes 1.34, and from 1.32


class Relay:
    def __init__(
        self, api: Api, node: str, socket_path: str, table: Table = RESOURCES, folder: Path = checkpoint.FOLDER
    ) -> None:
        self._api, self._node, self._socket_path, self._table = api, node, socket_path, table
        self._folder = folder
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._pods: dict[str, pods.GpuPod] = {}
        self._pods_listed = False
        self._labels: dict[str, str] | None = None
        self._cordons: dict[str, str] = {}
        self._last_listed: dict[str, pods.GpuPod] = {}
        self._published: str | None = None
        self._object: Json = {}
        self._has_advertised = False
        self._dra = {version: Mirror(lambda each: bool(each["spec"].get("devices")) or None) for version in _DRA_APIS}
        self._slots: slots.Health | None = None
        self._most_cards = 0
        self._answered_at = time.monotonic()
        self._news: News | None = None
        self._unsent: deque[Event] = deque(maxlen=MAX_UNSENT_EVENTS)
        self._problem = "The daemon has not been asked yet."

    def loops(self) -> list[Callable[[], object]]:
        ours = self._api.pods(field_selector=f"spec.nodeName={self._node},{LIVE_PODS}")
        node = self._api.nodes(field_selector=f"metadata.name={self._node}")
        slices = f"spec.nodeName={self._node},spec.driver={DRA_DRIVER}"
        return [
            *(partial(each.follow, self._api.resource_slices(version, slices)) for version, each in self._dra.items()),
            lambda: follow(ours, self.put_pod, self.pods_listed),
            lambda: follow(node, self.put_node, lambda _: None),
            self._keep_syncing,
        ]

    def health(self) -> slots.Health | None:
        return self._slots

    def problem(self) -> str:
        # Only at first: the kubelet tells the API server of a slot up to ten seconds late.
        is_late = not self._has_advertised and any((self._slots or {}).values())
        return self._problem or (f"The node does not advertise {SLOTS} yet." if is_late else "")

    def put_pod(self, pod: Json, exists: bool) -> None:
        meta = pod["metadata"]
        try:
            known = pods.read(pod, self._table) if exists else None
        except Refusal as refusal:
            log.warning("%s/%s gets no GPU. %s", meta["namespace"], meta["name"], refusal)
            known = None
        with self._lock:
            if known == self._pods.get(meta["uid"]):
                return
            if known is None:
                del self._pods[meta["uid"]]
            else:
                self._pods[known.uid] = known
        self._changed.set()

    def pods_listed(self, uids: set[str]) -> None:
        with self._lock:
            self._pods = {uid: pod for uid, pod in self._pods.items() if uid in uids}
            self._pods_listed = True
        self._changed.set()

    def put_node(self, node: Json, exists: bool) -> None:
        labels = node["metadata"].get("labels") or {}
        self._published = (node["metadata"].get("annotations") or {}).get(REPORT_ANNOTATION)
        self._object = node
        cordons = report.cordons(node["metadata"].get("annotations") or {})
        if ((node.get("status") or {}).get("allocatable") or {}).get(SLOTS, "0") != "0":
            self._has_advertised = True
        if exists and (labels, cordons) != (self._labels, self._cordons):
            self._cordons, self._labels = cordons, labels
            self._changed.set()

    def sync(self) -> None:
        with self._lock:
            # The daemon takes a list as complete, so a partial one would end the shares of running pods.
            listed = dict(self._pods) if self._pods_listed and self._labels is not None else None
        status = None
        try:
            status = self._ask_daemon(listed)
        except (client.Unreachable, Refusal) as error:
            text, problem = report.write_error(str(error)), str(error)
        else:
            text, problem = report.write(status), status.get("error") or ""
        if listed is None:
            problem = problem or f"The API server has not listed node {self._node} and its pods yet."
        else:
            problem = self._publish(text, status, listed) or problem
        if problem != self._problem:
            log.info("%s", problem or "The node's report is up to date.")
        self._problem = problem

    def _ask_daemon(self, listed: dict[str, pods.GpuPod] | None) -> Json:
        holdings = [each for each in checkpoint.read(self._folder) if listed is None or each.uid in listed]
        health = slots.closed(self._slots, holdings)
        try:
            self._refuse_rivals()
            status = self._status(listed, holdings)
            self._answered_at = time.monotonic()
            if not status.get("error"):
                # A GPU that the driver no longer lists stays in the node's capacity, as a failed one.
                self._most_cards = max(self._most_cards, sum(not card["excluded"] for card in status["cards"]))
                asking = None if listed is None else {uid for uid, pod in listed.items() if pod.slots}
                health = slots.plan(status, holdings, self._most_cards, asking)
            return status
        except client.Unreachable:
            health = self._slots if time.monotonic() - self._answered_at < RESTART_SECONDS else health
            raise
        finally:
            self._slots = health

    def _refuse_rivals(self) -> None:
        if checkpoint.nvidia_plugin_answers(self._folder):
            raise Refusal(
                "NVIDIA's device plugin runs on this node, and the two would hand out the same GPUs. "
                "Stop its pod here; pods that hold GPUs go on running."
            )
        if any(slices.values() for slices in self._dra.values()):
            raise Refusal(
                f"NVIDIA's DRA driver {DRA_DRIVER} offers this node's GPUs, and the two would hand out the same ones. "
                "Keep its kubelet plugin off this node, or uninstall gpuslice here."
            )

    def _status(self, listed: dict[str, pods.GpuPod] | None, holdings: Sequence[checkpoint.Holding]) -> Json:
        if listed is None:
            return client.call("status", self._socket_path)
        claims = report.for_daemon((_with_adopted_cards(pod, holdings) for pod in listed.values()), self._table)
        if self._news and not self._last_listed.keys() <= listed.keys():
            # A refusal often ends its pod, whose count goes with this list.
            shares = client.call("status", self._socket_path)["shares"]
            self._unsent.extend(self._news.of_refusals(shares, self._last_listed, time.monotonic()))
        mode, self._last_listed = report.mode_from_labels(self._labels or {}), listed
        return client.call("pods", self._socket_path, mode=mode, pods=claims, cordons=self._cordons)

    def _publish(self, text: str, status: Json | None, listed: dict[str, pods.GpuPod]) -> str:
        """Returns why the report could not be written. An event that fails is only tried again."""
        if self._news is None:
            self._news = News(self._node)
            self._news.after(self._published or "", listed)  # told by the plugin that wrote it
        self._unsent.extend(self._news.after(text, listed))
        if status:
            self._unsent.extend(self._news.of_uncapped(status.get("uncapped") or (), listed))
            self._unsent.extend(self._news.of_refusals(status["shares"], listed, time.monotonic()))
        try:
            if text != self._published:
                self._api.patch_node_status(self._node, {"metadata": {"annotations": {REPORT_ANNOTATION: text}}})
                self._published = text
            if patch := node_object.patch(self._object, status, self._table):
                self._api.patch_node_status(self._node, patch)
        except ApiError as error:
            return str(error)
        while self._unsent:
            event = self._unsent[0]
            try:
                self._api.event(event.about, event.reason, event.message, event.warning, "gpuslice-device-plugin")
            except ApiError as error:
                log.warning("The event '%s' was not taken. %s", event.message, error)
                if error.status in (0, 429) or error.status >= 500:
                    break
            self._unsent.popleft()
        return ""

    def _keep_syncing(self) -> NoReturn:
        while True:
            self._changed.clear()
            self.sync()
            time.sleep(0.1)  # a burst of pods becomes one call
            self._changed.wait(POLL_SECONDS)


def _with_adopted_cards(pod: pods.GpuPod, holdings: Sequence[checkpoint.Holding]) -> pods.GpuPod:
    """A container that got its GPUs from NVIDIA's plugin runs on them already, so its request names them."""
    requests = dict(pod.requests)
    for holding in holdings:
        name = pod.turns[holding.container][0] if holding.container in pod.turns else holding.container
        if holding.uid == pod.uid and name in requests and requests[name].whole:
            cards = sorted({*requests[name].cards, *holding.adopted_cards})
            requests[name] = replace(requests[name], cards=tuple(cards))
    return replace(pod, requests=requests)
