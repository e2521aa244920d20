"""The webhook's decision: mark, count and route a GPU pod, or refuse it. Nothing here grants anything."""

from __future__ import annotations

import base64
import copy
import json
import re
from dataclasses import dataclass, field
from typing import Iterator, Sequence

from gpuslice.kube import dialects, pods
from gpuslice.kube.names import (
    CARDS,
    DEFAULT_SCHEDULER,
    MARKER,
    NODE_LABEL,
    POD_ENV,
    SCHEDULER,
    SLOTS,
    TOLERATION,
    TOTAL_COMPUTE,
    TOTAL_MEMORY,
    Json,
)
from gpuslice.kube.webhook import quotas, reapplying
from gpuslice.kube.webhook.surroundings import Surroundings
from gpuslice.request import NO_WISHES, Refusal, Request
from gpuslice.units import format_mib

MIN_MEMORY_MIB = 256  # a process's CUDA context counts, and takes more than this
_UNKNOWN_CARD_MIB = 80 << 10
_UNNAMED = {"uid": "", "namespace": "", "name": ""}  # the API server fills these in after admission
# JupyterHub's chart runs a stock scheduler under this name, which only packs pods and could never place a share.
_JUPYTERHUB = re.compile(r"(.*-)?user-scheduler")


@dataclass(frozen=True)
class Settings:
    table: dialects.Table = field(default_factory=lambda: dialects.RESOURCES)
    quota_card_mib: int = 0  # a quota is charged before the GPU is known, so this or the largest stands for it
    replaced_schedulers: tuple[str, ...] = ("hami-scheduler",)
    cluster: Surroundings = field(default_factory=Surroundings)

    def replaces(self, scheduler: str) -> bool:
        """Whether ours places a share that names this scheduler."""
        return scheduler in (DEFAULT_SCHEDULER, *self.replaced_schedulers) or bool(_JUPYTERHUB.fullmatch(scheduler))


USUAL = Settings()


def review(asked: Json, settings: Settings = USUAL) -> Json:
    """The answer to an AdmissionReview for a pod."""
    request = asked["request"]
    response, pod = {"uid": request["uid"], "allowed": True}, request["object"]
    try:
        if request.get("oldObject"):
            new = copy.deepcopy(pod)
            reapplying.restore(new, request["oldObject"], settings.table, settings.replaces)
        else:
            new, warnings = _admit(pod, settings, request.get("namespace", ""))
            response.update({"warnings": warnings} if warnings else {})
    except Refusal as refusal:
        response.update(allowed=False, status={"code": 400, "reason": "BadRequest", "message": str(refusal)})
    else:
        if changes := list(_differences(pod, new)):
            response.update(patchType="JSONPatch", patch=base64.b64encode(json.dumps(changes).encode()).decode())
    return {"apiVersion": asked["apiVersion"], "kind": "AdmissionReview", "response": response}


def patch(pod: Json, settings: Settings = USUAL, namespace: str = "") -> list[Json]:
    """The JSON patch for a new pod: empty for one without GPUs, and for one that is already patched."""
    return list(_differences(pod, _admit(pod, settings, namespace)[0]))


def _admit(pod: Json, settings: Settings, namespace: str) -> tuple[Json, list[str]]:
    """The pod as it is to be stored, and the warnings for its owner."""
    # Without its status, which the API server drops only later, and in which a tenant could call the pod ended.
    new = {"metadata": {**_UNNAMED, **(pod.get("metadata") or {})}, "spec": copy.deepcopy(pod["spec"])}
    spec, over = new["spec"], quotas.over(new["spec"], settings.cluster.quotas_of(namespace))
    for _, container in pods.containers(new):
        written = set((container.get("resources") or {}).get("limits") or ())
        _translate(container, new["metadata"].get("labels") or {}, settings.table)
        if request := pods.request_of(container, settings.table):
            quotas.check(container, written, request, over, settings.table)
    if not spec.get("nodeName") and spec.get("schedulerName") in settings.replaced_schedulers:
        spec["schedulerName"] = DEFAULT_SCHEDULER
    asks = pods.read(new, settings.table)
    if asks is None:
        return new, []
    # pods.read forgives a pod that has a node.
    own = pods.annotated(new, {**asks.requests, **{name: request for name, (_, request) in asks.turns.items()}})
    if asks.only_slots:
        _admit_whole(spec, asks, any(request.wishes != NO_WISHES for request in own.values()), over, settings)
        return new, []
    return new, list(_admit_share(spec, asks, settings))


def _admit_whole(
    spec: Json, asks: pods.GpuPod, wishful: bool, over: Sequence[quotas.Quota], settings: Settings
) -> None:
    """A pod that asks for nvidia.com/gpu alone is left as it is, unless a GPU or a quota is at stake."""
    cluster, charged = settings.cluster, any(quota.counts_totals for quota in over)
    named = spec.get("schedulerName") or DEFAULT_SCHEDULER
    if not spec.get("nodeName") and named != SCHEDULER:
        # Any other scheduler would look for the totals on the nodes. And ours may lack the cluster's gates for DRA.
        if named != DEFAULT_SCHEDULER or cluster.slots_come_from_dra():
            quotas.check_without_totals(over)
            return
        if charged or wishful or cluster.competes_with_shares(spec):
            spec["schedulerName"] = SCHEDULER
    if charged:
        _write_totals(spec, asks.requests, settings)


def _admit_share(spec: Json, asks: pods.GpuPod, settings: Settings) -> Iterator[str]:
    """Yields the warnings."""
    largest = settings.cluster.largest_mib()
    for name, request in (*asks.requests.items(), *((name, own) for name, (_, own) in asks.turns.items())):
        asked = f"Container {name}: {request.memory_name}"
        if request.memory_mib and request.memory_mib < MIN_MEMORY_MIB:
            raise Refusal(
                f"{asked} leaves no room for a CUDA context, which each process needs. "
                f"Ask for at least {MIN_MEMORY_MIB}MiB; most programs need 1GiB or more."
            )
        # Not refused, since an autoscaler may yet add such a node.
        if request.memory_mib and 0 < largest < request.memory_mib and name in asks.requests:
            yield (
                f"{asked} is more than the cluster's largest GPU, which has {format_mib(largest)}. The pod waits until "
                f"a node with a larger one joins. Ask for less on each GPU, and for several with {CARDS}."
            )
    _write_totals(spec, asks.requests, settings)
    # Kubernetes can add this toleration itself, but only for the resource that the taint names.
    if TOLERATION not in (spec.get("tolerations") or ()):
        spec["tolerations"] = [*(spec.get("tolerations") or ()), TOLERATION]
    named = spec.get("schedulerName") or DEFAULT_SCHEDULER
    if not spec.get("nodeName") and (named == SCHEDULER or settings.replaces(named)):
        spec["schedulerName"] = SCHEDULER
        return
    # The kubelet enforces this. A node without gpuslice would overlook the limits, and run the pod uncapped.
    spec["nodeSelector"] = {**(spec.get("nodeSelector") or {}), NODE_LABEL: "true"}
    if not spec.get("nodeName"):
        yield (
            f"The scheduler {named:.63} leaves this pod Pending unless it is set to ignore the resources of shares. "
            "Remove schedulerName, or list that name in gpuslice's device_plugin_replace_schedulers."
        )


def _translate(container: Json, labels: Json, table: dialects.Table) -> None:
    """Leave in the container only what the scheduler and the kubelet may act on, and mark it if it asks."""
    request = pods.request_of(container, table)
    resources = container.get("resources") or {}
    for name in resources.get("requests") or ():
        if name in table and name not in (resources.get("limits") or ()):
            raise Refusal(f"Container {container.get('name')}: {name} is only in its requests. Write it in its limits.")
    dropped = (dialects.INERT if request.whole else dialects.TOTALS) if request else dialects.share_names(table)
    for kind in ("limits", "requests"):
        if resources.get(kind):
            amounts = {name: amount for name, amount in resources[kind].items() if name not in dropped}
            if request and not request.whole and SLOTS in amounts:
                # Beside a cap, it counts shares. Left there, each would use up the kubelet's slot for a GPU.
                amounts[CARDS] = amounts.pop(SLOTS)
            resources[kind] = dialects.spread_by_label(amounts, labels, table)

    # Whichever plugin hands out a slot prepares its container: on a node of NVIDIA's, our marker would stop it.
    env = container.get("env") or []
    if request and any(name in table and name != SLOTS for name in resources["limits"]):
        own = reapplying.own_env(container)
        if len(env) != len(own) + len(POD_ENV) or not all(variable in env for variable in POD_ENV):
            container["env"] = [*own, *POD_ENV]
    elif any(variable.get("name") == MARKER for variable in env):
        container["env"] = [variable for variable in env if variable.get("name") != MARKER]


def _write_totals(spec: Json, held: dict[str, Request], settings: Settings) -> None:
    """A share that only init containers use is charged to the first container.

    The pod holds it for life, while a quota would count only the larger of the two kinds of container. And an old
    kubelet fails a pod for a name in an init container that its node does not advertise.
    """
    card_mib = settings.quota_card_mib or settings.cluster.largest_mib() or _UNKNOWN_CARD_MIB
    by_name = {container["name"]: container for container in spec["containers"]}
    totals: dict[str, tuple[int, int]] = {}
    for name, request in held.items():
        payer = name if name in by_name else spec["containers"][0]["name"]
        memory, compute = totals.get(payer, (0, 0))
        percent = 100 if request.takes_whole_cards else request.compute or 0
        totals[payer] = memory + request.count * request.memory_on(card_mib), compute + request.count * percent
    for name, (memory, compute) in totals.items():
        amounts = {TOTAL_MEMORY: f"{memory}Mi", **({TOTAL_COMPUTE: str(compute)} if compute else {})}
        resources = by_name[name]["resources"] = by_name[name].get("resources") or {}
        for kind in ("limits", "requests"):
            resources[kind] = {**(resources.get(kind) or {}), **amounts}


def _differences(old: Json, new: Json) -> Iterator[Json]:
    places = [("/spec", old["spec"], new["spec"], ["schedulerName", "nodeSelector", "tolerations"])]
    for (path, before), (_, after) in zip(pods.containers(old), pods.containers(new)):
        places.append((path, before, after, ["env", "resources"]))
    for path, before, after, keys in places:
        for key in keys:
            if before.get(key) != after.get(key):
                yield {"op": "add", "path": f"{path}/{key}", "value": after[key]}
