"""What preflight says of a node's device plugin and pods."""

from __future__ import annotations

from typing import Collection

from ...module_utils._host.snapshot import Kubelet
from ...module_utils._kube.kubelet import NVIDIAS, OURS, served_by
from .._common.words import listed

LEFT_TO_NVIDIA = (
    "NVIDIA's device plugin serves this node, which gives whole GPUs and no shares. "
    "To take it over, set gpuslice_device_plugin: gpuslice on the host."
)
_LEFT_TO_DRA = "NVIDIA's DRA driver serves this node, which so gets no shares. To have them, keep that driver off it."


def problems(kubelet: Kubelet, choice: str) -> list[str]:
    if kubelet.get("dra") and served_by(kubelet["plugin"], choice) == OURS:
        return [
            "NVIDIA's DRA driver gpu.nvidia.com runs on this node, and gpuslice would hand out the same GPUs. End the "
            "pods that claim them and keep its kubelet plugin off this node, or leave the node to it."
        ]
    if kubelet.get("operator_driver") and served_by(kubelet["plugin"], choice) == OURS:
        return [
            "The GPU Operator runs this node's driver in a container, and gpuslice needs it on the host. Drain the "
            "node, label it nvidia.com/gpu.deploy.driver=false, reboot it, and run again."
        ]
    if choice != NVIDIAS or not kubelet["holders"]:
        return []
    return [
        f"gpuslice_device_plugin is nvidia, but pods hold GPUs through gpuslice: {listed(kubelet['holders'])}. "
        "NVIDIA's plugin would give their GPUs away, and they would restart without caps. Drain the node first."
    ]


def notes(kubelet: Kubelet, choice: str, exempt: Collection[str]) -> list[str]:
    if served_by(kubelet["plugin"], choice) != OURS:
        return [_LEFT_TO_DRA if kubelet.get("dra") else LEFT_TO_NVIDIA]
    pods = [pod for pod in kubelet["unasked"] if pod.partition("/")[0] not in exempt]
    if not pods:
        return []
    namespaces = sorted({*exempt, *(pod.partition("/")[0] for pod in pods)})
    return [
        f"These pods see GPUs without asking for any, and will see none after their next start: {listed(pods)}. "
        f"Give them limits, or exempt their namespaces with gpuslice_monitoring_namespaces: [{', '.join(namespaces)}]."
    ]
