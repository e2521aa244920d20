"""The kubelet's record of which container holds which slot, and the traces of NVIDIA's own device plugin."""

from __future__ import annotations

import base64
import json
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from gpuslice.kube.names import MARKER, SLOTS, Json
from gpuslice.request import Refusal

# The kubelet keeps this folder in place whatever its --root-dir.
FOLDER = Path("/var/lib/kubelet/device-plugins")

_CHECKPOINT = "kubelet_internal_checkpoint"
_NVIDIA_ENDPOINT = "nvidia-gpu.sock"
# NVIDIA's plugin names a device by its GPU's UUID, with "::N" after it where the GPU is time-sliced.
_CARD = re.compile(r"(GPU-[0-9a-f-]{36})(?:::[0-9]+)?")


@dataclass(frozen=True)
class Holding:
    uid: str
    container: str
    slots: frozenset[str]
    adopted_cards: tuple[str, ...] = ()  # those that NVIDIA's plugin gave it


def read(folder: Path) -> list[Holding]:
    """Pods that have ended stay in the record until the kubelet next hands out a device."""
    path = folder / _CHECKPOINT
    try:
        entries = json.loads(path.read_bytes())["Data"]["PodDeviceEntries"] or ()
        return [_holding(entry) for entry in entries if entry["ResourceName"] == SLOTS]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Refusal(
            f"The kubelet's {path} is unreadable ({error!r}), so it is unknown which GPUs its pods hold. "
            "Drain the node, delete that file and restart the kubelet."
        ) from error


def nvidia_plugin_answers(folder: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        return connection.connect_ex(str(folder / _NVIDIA_ENDPOINT)) == 0


def _holding(entry: Json) -> Holding:
    ids = entry["DeviceIDs"] or ()
    if isinstance(ids, dict):  # by NUMA node, from Kubernetes 1.20
        ids = [each for group in ids.values() for each in group]
    # A slot keeps NVIDIA's name while a pod holds it, and the next pod may get it from us under that name.
    ours = MARKER.encode() in base64.b64decode(entry["AllocResp"] or "")
    cards = () if ours else sorted({match[1] for match in map(_CARD.fullmatch, ids) if match})
    return Holding(entry["PodUID"], entry["ContainerName"], frozenset(ids), tuple(cards))
