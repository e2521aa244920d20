"""The ways in which NVIDIA's runtime lets a container name its GPUs, in its order of precedence."""

from __future__ import annotations

import posixpath
from typing import Iterator, Sequence

from gpuslice.dialects import VISIBLE, Named, named_by_variable
from gpuslice.oci.spec import Spec, destination, entries, environment
from gpuslice.request import Refusal
from gpuslice.toolkit import CDI_PREFIX, IGNORES_VARIABLE, Toolkit
from gpuslice.units import CDI_KIND

MOUNTS = "/var/run/nvidia-container-devices"


def named(spec: Spec, toolkit: Toolkit) -> Named | None:
    """The list of GPUs that counts, if the container has one."""
    env, annotations = environment(spec), spec.get("annotations") or {}
    keys = sorted(key for key in annotations if key.startswith(toolkit.annotation_prefixes))
    swarm = [name for name in toolkit.swarm_variables if name in env]
    ways = (
        ("--gpus", list(_from_hooks(spec))),
        ("The CDI annotation", [item for key in keys for item in annotations[key].split(",") if _is_gpu(item)]),
        (f"The mounts in {MOUNTS}", list(_from_mounts(spec)) if toolkit.accepts_mounts else []),
        (" and ".join(swarm), [env[name] for name in swarm]),
    )
    return next((Named(way, ",".join(items)) for way, items in ways if items), named_by_variable(env))


def with_only_variable(spec: Spec, toolkit: Toolkit) -> Spec:
    """`spec` without the ways that would win over NVIDIA_VISIBLE_DEVICES, or add to it."""
    others = {*toolkit.swarm_variables, "NVIDIA_MIG_CONFIG_DEVICES", "NVIDIA_MIG_MONITOR_DEVICES"} - {VISIBLE}
    env = [
        entry
        for entry in entries(spec, "process", "env")
        if entry.partition("=")[0] not in others and not entry.startswith("DOCKER_RESOURCE_")
    ]
    spec = {**spec, "process": {**(spec.get("process") or {}), "env": env}}
    spec["mounts"] = [mount for mount in entries(spec, "mounts") if not destination(mount).startswith(MOUNTS)]
    if spec.get("annotations"):
        spec["annotations"] = {
            key: value
            for key, value in spec["annotations"].items()
            if CDI_PREFIX not in key and not key.startswith(toolkit.annotation_prefixes)
        }
    if spec.get("hooks"):
        spec["hooks"] = {
            stage: [hook for hook in hooks or () if not _calls_cli(hook)] for stage, hooks in spec["hooks"].items()
        }
    return spec


def with_mounted_list(spec: Spec, toolkit: Toolkit, cards: Sequence[str]) -> Spec:
    """`spec` with `cards` named by mounts too, where NVIDIA's runtime would ignore the variable."""
    if toolkit.accepts_variable or not cards or "CAP_SYS_ADMIN" in entries(spec, "process", "capabilities", "bounding"):
        return spec
    if not toolkit.accepts_mounts:
        raise Refusal(IGNORES_VARIABLE)
    mounts = [
        {"destination": f"{MOUNTS}/{uuid}", "type": "bind", "source": "/dev/null", "options": ["bind", "ro"]}
        for uuid in cards
    ]
    return {**spec, "mounts": [*entries(spec, "mounts"), *mounts]}


def _is_gpu(item: str) -> bool:
    return bool(CDI_KIND.match(item.strip()))


def _calls_cli(hook: Spec) -> bool:
    return any(posixpath.basename(word) == "nvidia-container-cli" for word in hook.get("args") or ())


def _from_hooks(spec: Spec) -> Iterator[str]:
    """`ctr run --gpus` and nerdctl set no variable: they add a hook that calls NVIDIA's program with the list."""
    for stage in spec.get("hooks") or ():
        for hook in filter(_calls_cli, entries(spec, "hooks", stage)):
            yield from (word.partition("=")[2] for word in hook["args"] if word.startswith("--device="))


def _from_mounts(spec: Spec) -> Iterator[str]:
    """/dev/null mounted on MOUNTS/GPU, on MOUNTS/cdi/VENDOR/CLASS/GPU or on MOUNTS/cdi/VENDOR/CLASS=GPU."""
    for mount in entries(spec, "mounts"):
        folder, found, name = destination(mount).partition(MOUNTS + "/")
        if folder or not found or posixpath.normpath(mount.get("source") or "/") != "/dev/null":
            continue
        if name.startswith("cdi/"):
            yield from filter(_is_gpu, [name[len("cdi/") :].replace("/gpu/", "/gpu=", 1)])
        elif not name.startswith("imex/"):
            yield name
