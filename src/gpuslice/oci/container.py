"""Who a container is and what it asks for, from its config.json."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Mapping, NamedTuple

from gpuslice import dialects
from gpuslice.oci import naming
from gpuslice.oci.edit import SHARE
from gpuslice.oci.spec import Spec, card_minor, destination, entries, environment, reaches_every_card
from gpuslice.request import ALL, Refusal, Request
from gpuslice.toolkit import Toolkit
from gpuslice.units import spelled

_CRI = "io.kubernetes.cri."
_POD_LIMIT = re.compile(
    r"gpuslice\.io/(memory|compute|gpu|priority|spill)|nvidia\.com/gpu(mem|cores)|(aliyun\.com|daliqc\.cn)/gpu-"
)
# The kubelet mounts a file from this folder into every container, for its termination message.
_KUBELET_MOUNT = re.compile(r"/pods/([0-9a-f-]{32,36})/containers/([^/]+)/")


@dataclass(frozen=True)
class Pod:
    uid: str
    container: str
    namespace: str = ""  # unknown where Docker runs the pods


@dataclass(frozen=True)
class Container:
    request: Request | None  # never a pod's: only its limits count, not its variables
    pod: Pod | None
    sees: tuple[str, ...]  # the GPUs it gets if the bundle is left as it is
    name: str  # the host name, since a bundle does not hold Docker's name for the container
    cap: str = ""  # a variable of a pod's that names a cap, as written
    needs_steering: bool = False  # it can open every GPU, and no earlier grant has told CUDA which to use
    cuda_visible: str | None = None  # its own CUDA_VISIBLE_DEVICES
    memory_limit: int = 0  # of host memory, in bytes; 0 for none


def describe(spec: Spec, minors: Mapping[str, int], toolkit: Toolkit) -> Container:
    env, pod = environment(spec), _pod(spec)
    name = str(spec.get("hostname", ""))
    named = naming.named(spec, toolkit)
    visible = dialects.visible_cards(env, named)
    needs_steering = reaches_every_card(spec) and SHARE not in map(destination, entries(spec, "mounts"))
    memory = ((spec.get("linux") or {}).get("resources") or {}).get("memory") or {}
    rest = needs_steering, env.get("CUDA_VISIBLE_DEVICES"), max(0, memory.get("limit") or 0)
    if pod:
        cap = next((spelled(cap, env[cap]) for cap in dialects.caps_in(env)), "")
        return Container(None, pod, visible, name, cap, *rest)
    _refuse_annotations(spec)
    devices = _device_cards(spec, minors)
    # CDI spells `--gpus all` as every GPU's node, and it must mean what it does in a variable.
    every_card = len(minors) > 1 and set(devices) == set(minors)
    request = dialects.from_env(env, (ALL,) if every_card else devices, named)
    if request:
        for device in devices:
            if device not in minors:
                raise Refusal(f"{device} is not a GPU that the driver knows. Name one by --gpus device=INDEX.")
    return Container(request, None, tuple(dict.fromkeys(visible + devices)), name, "", *rest)


class Glance(NamedTuple):
    """What shows of a container whose values may be wrong."""

    asks: bool
    sees: bool
    pod: Pod | None
    name: str


def glance_at(spec: Spec, toolkit: Toolkit) -> Glance:
    env, pod = environment(spec), _pod(spec)
    asks = env.get("GPUSLICE_POD") == "1" if pod else dialects.asks(env)
    sees = dialects.visible_cards(env, naming.named(spec, toolkit)) or _device_cards(spec, {})
    return Glance(asks, bool(sees), pod, str(spec.get("hostname", "")))


def _refuse_annotations(spec: Spec) -> None:
    for key, value in (spec.get("annotations") or {}).items():
        if _POD_LIMIT.match(key):
            raise Refusal(
                f"The annotation {spelled(key, value)} is a pod's limit, and would cap nothing here. "
                f"Use the variables {', '.join(dialects.NATIVE)}."
            )


def _pod(spec: Spec) -> Pod | None:
    annotations = spec.get("annotations") or {}
    matches = (_KUBELET_MOUNT.search(mount.get("source", "")) for mount in entries(spec, "mounts"))
    mounted = {(match[1], match[2]) for match in matches if match}
    if _CRI + "container-type" not in annotations and not mounted:
        return None
    namespace = annotations.get(_CRI + "sandbox-namespace", "")
    uid, container = annotations.get(_CRI + "sandbox-uid"), annotations.get(_CRI + "container-name")
    # An engine can be set to pass a pod's own annotations on, so the kubelet's mount has the last word.
    if uid and container and (not mounted or (uid, container) in mounted):
        return Pod(uid, container, namespace)
    if len(mounted) != 1:
        raise Refusal(
            f"The container's pod is unclear: it mounts {len(mounted)} of the kubelet's pods/UID/containers/NAME "
            "folders, and should mount one. Remove any hostPath volume that points into them."
        )
    uid, container = mounted.pop()
    return Pod(uid, container, namespace)


def _device_cards(spec: Spec, minors: Mapping[str, int]) -> tuple[str, ...]:
    """GPUs that came by CDI or --device. The rules tell, not the nodes: a privileged container has every node."""
    uuids = {minor: uuid for uuid, minor in minors.items()}
    allowed = (card_minor(rule) for rule in entries(spec, "linux", "resources", "devices"))
    return tuple(dict.fromkeys(uuids.get(minor, f"/dev/nvidia{minor}") for minor in allowed if minor is not None))
