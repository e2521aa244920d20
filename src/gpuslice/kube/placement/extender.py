"""The scheduler's extender: filter, prioritize, preempt and bind. All of its state is rebuilt from the API."""

from __future__ import annotations

import logging
import threading
from contextlib import suppress
from json.encoder import encode_basestring_ascii as quoted
from typing import Callable

from gpuslice.kube import pods
from gpuslice.kube.api import Api, ApiError
from gpuslice.kube.dialects import RESOURCES, Table
from gpuslice.kube.names import Json
from gpuslice.kube.placement import claims, events, offers, victims
from gpuslice.kube.placement.picture import Picture
from gpuslice.kube.placement.waiting import Waiting
from gpuslice.kube.web import Encoded
from gpuslice.request import BINPACK, Refusal

log = logging.getLogger(__name__)

_CONFLICT = 409
_BIND_TRIES = 3
# The scheduler starts binds without limit. Beyond the API client's pool, each call would pay for a TLS handshake.
MAX_WRITING = 16
# With that many binds under way, the filter waits for one to end, so that none waits until the scheduler gives up.
MAX_BINDS = 64
_BACKLOG_SECONDS = 2
# The scheduler's own scores choose among this many of the best nodes. A pod with preferences of its own gets all.
SHORTLIST = 16
_SCORES = [f',"Score":{score}}}' for score in range(offers.TOP_SCORE + 1)]


class Extender:
    def __init__(self, api: Api, table: Table = RESOURCES, placement: str = BINPACK) -> None:
        self._api, self._table = api, table
        self.picture = Picture(table, placement)
        self.events = events.Events(api)
        self.waiting = Waiting(api, self.picture, self.events)
        self._lock, self._cluster = self.picture.lock, self.picture.cluster
        self._rated: tuple[str, dict[str, float]] = "", {}  # the scheduler takes one pod at a time
        self._binds, self._writing = threading.Semaphore(MAX_BINDS), threading.Semaphore(MAX_WRITING)

    def routes(self) -> dict[str, Callable[[Json], object]]:
        return {"/filter": self.filter, "/prioritize": self.prioritize, "/preempt": self.preempt, "/bind": self.bind}

    def loops(self) -> list[Callable[[], object]]:
        return [*self.picture.loops(self._api), self.waiting.run, self.events.run]

    def problem(self) -> str:
        return self.picture.problem()

    def filter(self, args: Json) -> Json:
        nodes = args["NodeNames"]
        try:
            pod = pods.read(args["Pod"], self._table)
        except Refusal as refusal:
            return {"NodeNames": [], "FailedNodes": dict.fromkeys(nodes, str(refusal))}
        if pod is None:
            return {"NodeNames": nodes}
        if self._binds.acquire(timeout=_BACKLOG_SECONDS):
            self._binds.release()
        with self._lock:
            if self.problem():
                return {"Error": self.problem()}
            ratings = self._cluster.rate(pod, nodes, enough=0 if _has_preferences(args["Pod"]["spec"]) else SHORTLIST)
            self._rated = pod.uid, ratings
            if ratings:
                self.waiting.drop(pod.uid)
                return {"NodeNames": list(ratings)}  # reasons are shown only when no node is left
            self.waiting.put(pod, nodes)
            return {"NodeNames": [], "FailedNodes": self._cluster.reasons(pod, nodes)}

    def prioritize(self, args: Json) -> Encoded:
        uid, ratings = self._rated
        if uid != args["Pod"]["metadata"]["uid"]:
            pod = self.picture.read(args["Pod"])
            with self._lock:
                ratings = self._cluster.rate(pod, args["NodeNames"]) if pod else {}
        # The scheduler asks about the nodes that passed the filter. Encoding a thousand objects would take 3 ms.
        hosts = [f'{{"Host":{quoted(node)}{_SCORES[score]}' for node, score in offers.scores(ratings).items() if score]
        return Encoded(f"[{','.join(hosts)}]")

    def preempt(self, args: Json) -> Json:
        """The stock scheduler has victims for CPU or memory. None may go where the GPUs stay short."""
        return {"NodeNameToMetaVictims": self._worth_clearing(args["Pod"], args["NodeNameToMetaVictims"])}

    def _worth_clearing(self, manifest: Json, proposed: Json) -> Json:
        try:
            pod = pods.read(manifest, self._table)
        except Refusal:
            return {}
        if pod is None:
            return proposed  # with `nvidia.com/gpu: 0`, the scheduler asks all the same
        if self.problem():
            return {}
        try:
            if self.waiting.makes_room(pod):
                return {}  # or one pod would clear two nodes
            budgets = victims.Budgets(self._api.disruption_budgets())
        except ApiError as error:
            log.warning("Nobody is preempted for %s/%s: %s", pod.namespace, pod.name, error)
            return {}
        enough, possible = {}, {}
        for node, chosen in proposed.items():
            if chosen.get("NumPDBViolations"):
                continue
            gone = {victim["UID"] for victim in chosen["Pods"]}
            with self._lock:
                try:
                    self._cluster.place(pod, node, gone)
                    enough[node] = chosen
                except Refusal:
                    if not enough and victims.plan(self._cluster, pod, node, budgets, gone):
                        possible[node] = chosen
        return enough or possible

    def bind(self, args: Json) -> Json:
        uid, namespace, name, node = (args[key] for key in ("PodUID", "PodNamespace", "PodName", "Node"))
        if self.problem():
            return {"Error": self.problem()}
        try:
            pod = self._cluster.pods.get(uid) or self._fetch(uid, namespace, name)
            if pod:
                self._bind_to_cards(pod, node)
            else:
                with self._binds, self._writing:
                    self._api.bind(namespace, name, uid, node)
        except Refusal as refusal:
            return {"Error": f"{node} no longer takes this pod: {refusal}"}
        except ApiError as error:
            return {"Error": str(error)}
        return {}

    def _bind_to_cards(self, pod: pods.GpuPod, node: str) -> None:
        # Binds run in parallel, and the filter's answer is old by now.
        with self._lock:
            grants = self._cluster.reserve(pod, node)
            offer = self._cluster.offer(node)  # None on another device plugin's node
        try:
            with self._binds, self._writing:
                self._claim_and_bind(pod, node, grants)
        finally:
            with self._lock:
                self._cluster.release(pod.uid)
        if offer:
            self.events.tell(pod, "Granted", events.describe(pod, grants, node, offer.rooms))

    def _claim_and_bind(self, pod: pods.GpuPod, node: str, grants: pods.Grants) -> None:
        written, version = None, pod.version
        try:
            for tries_left in reversed(range(_BIND_TRIES)):
                claim = claims.new(node)
                try:
                    with self.picture.echo(claim):
                        version = claims.write(self._api, pod, claim, grants, version)
                    written = claim
                    with self._lock:
                        self._cluster.confirm(pod, node, grants)
                    self._api.bind(pod.namespace, pod.name, pod.uid, node, version)
                    return
                except ApiError as error:
                    if error.status != _CONFLICT or not tries_left:
                        raise
                current = self._fetch(pod.uid, pod.namespace, pod.name)  # someone changed it in between
                if current is None or current.node:
                    raise Refusal("The pod is already bound, or has ended.")
                version = current.version
        except (Refusal, ApiError) as error:
            # After any other failure the pod may be bound all the same, so its claim stays until we know.
            if written and (isinstance(error, Refusal) or 400 <= error.status < 500):
                with suppress(ApiError):
                    claims.withdraw(self._api, pod, written)
            raise

    def _fetch(self, uid: str, namespace: str, name: str) -> pods.GpuPod | None:
        """For a pod that the scheduler's watch saw before ours."""
        pod = self._api.get_pod(namespace, name)
        if pod["metadata"]["uid"] != uid:
            raise Refusal("Another pod has its name now.")
        return pods.read(pod, self._table)


def _has_preferences(spec: Json) -> bool:
    kinds = filter(None, (spec.get("affinity") or {}).values())
    prefers = any(kind.get("preferredDuringSchedulingIgnoredDuringExecution") for kind in kinds)
    return prefers or bool(spec.get("topologySpreadConstraints"))
