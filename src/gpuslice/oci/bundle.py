"""The files of a bundle."""

from __future__ import annotations

import json
import os
import stat
from pathlib import Path
from typing import Callable, Iterable, Mapping, Sequence

from gpuslice import files
from gpuslice.oci import edit, libc, naming, rootfs, selinux
from gpuslice.oci.container import Container, Glance, describe, glance_at
from gpuslice.oci.spec import NVIDIA_MAJOR, Spec, destination, entries, environment
from gpuslice.request import Refusal
from gpuslice.toolkit import Toolkit
from gpuslice.toolkit import read as read_toolkit

MAX_CONFIG_BYTES = 16 * 1024 * 1024
DEV = Path("/dev")
_DRM_MAJOR = 226
_NVIDIA_VENDOR = "0x10de"


def read(bundle: str | Path, minors: Mapping[str, int] | None = None) -> Container:
    """What the bundle asks for. `minors` gives N of /dev/nvidiaN for each UUID; it need not be the GPU's index."""
    return describe(_load(Path(bundle)), minors or {}, read_toolkit())


def glance(bundle: str | Path) -> Glance:
    try:
        toolkit = read_toolkit()
    except Refusal:  # a container that has passed the shim by must be found all the same
        toolkit = Toolkit()
    return glance_at(_load(Path(bundle)), toolkit)


def grant(
    bundle: str | Path,
    cards: Sequence[str],
    folder: str | Path | None,
    library: str | Path,
    minors: Mapping[str, int] | None = None,
    variables: Mapping[str, str] | None = None,
) -> None:
    """Give the container `cards`, by UUID, and no others: capped by the share in `folder`, or whole without one."""
    bundle, toolkit = Path(bundle), read_toolkit()
    spec = naming.with_mounted_list(naming.with_only_variable(_load(bundle), toolkit), toolkit, cards)
    if folder is not None:
        libc.check(_image(bundle, spec))
    granted = [minor for uuid, minor in (minors or {}).items() if uuid in cards]
    spec = edit.with_cards(edit.with_variables(spec, variables or {}), cards, granted, _graphics_nodes(spec))
    if granted:
        spec = edit.with_device_rules(spec, [*((NVIDIA_MAJOR, minor) for minor in granted), *_control_nodes(spec)])
    _write(bundle, spec, folder, library)


def confine(bundle: str | Path, folder: str | Path, library: str | Path) -> None:
    """Put the container under the limits in `folder`, on the GPUs that it has anyway."""
    _write(Path(bundle), _load(Path(bundle)), folder, library)


def open_devices(bundle: str | Path, minors: Callable[[], Iterable[int]]) -> None:
    """Tell the engine of the GPUs that a container with no share names, so that it can open them for good."""
    if read_toolkit().accepts_variable:
        spec = _load(Path(bundle))
        nodes = [*((NVIDIA_MAJOR, minor) for minor in minors()), *_control_nodes(spec)]
        _write(Path(bundle), edit.with_device_rules(spec, nodes), None, "")


def _write(bundle: Path, spec: Spec, folder: str | Path | None, library: str | Path) -> None:
    try:
        if folder is not None:
            preload = bundle / "gpuslice-ld.so.preload"
            files.write(preload, edit.merged_preload(_own_preload(bundle, spec)), 0o644)
            selinux.label(spec, Path(folder), preload, Path(library))
            spec = edit.with_library(spec, str(folder), str(library), str(preload))
        config = bundle / "config.json"
        files.write(config, json.dumps(spec).encode(), stat.S_IMODE(config.stat().st_mode))
    except OSError as error:
        raise Refusal(f"The grant can't be written to {bundle}: {error}. Check that its disk has room.") from error


def _load(bundle: Path) -> Spec:
    path = bundle / "config.json"
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError(f"it is larger than {MAX_CONFIG_BYTES >> 20}MiB")
        spec = json.loads(path.read_bytes())
        if not isinstance(spec, dict):
            raise ValueError("it is not a JSON object")
    except (OSError, ValueError) as error:
        raise Refusal(f"{path} can't be read: {error}. Check the engine that wrote it.") from error
    return spec


def _control_nodes(spec: Spec) -> list[tuple[int, int]]:
    """The nodes that NVIDIA's hook gives with any GPU. UVM's major number differs from host to host."""
    names = ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"]
    if {"all", "display"} & set(environment(spec).get("NVIDIA_DRIVER_CAPABILITIES", "").split(",")):
        names.append("nvidia-modeset")
    numbers = [(DEV / name).stat().st_rdev for name in names if (DEV / name).is_char_device()]
    return [(os.major(number), os.minor(number)) for number in numbers]


def _graphics_nodes(spec: Spec) -> set[tuple[int, int]]:
    """The /dev/dri nodes of NVIDIA GPUs, which CDI adds. NVIDIA's runtime brings back those of the granted GPUs."""
    nodes = set()
    for device in entries(spec, "linux", "devices"):
        if device.get("major") == _DRM_MAJOR:
            vendor = Path(f"/sys/dev/char/{_DRM_MAJOR}:{device['minor']}/device/vendor")
            if vendor.exists() and vendor.read_text().strip() == _NVIDIA_VENDOR:
                nodes.add((_DRM_MAJOR, device["minor"]))
    return nodes


def _image(bundle: Path, spec: Spec) -> Path:
    return bundle / str((spec.get("root") or {}).get("path", "rootfs"))


def _own_preload(bundle: Path, spec: Spec) -> bytes:
    """The container's own /etc/ld.so.preload. Refuses an image in which our mounts would land in the wrong place."""
    image = _image(bundle, spec)
    for path in edit.SHARE, edit.LIBRARY:
        if _find(image, path, path).path != path:
            raise _unusable(edit.OUR_FOLDER, "it is or holds a link")

    root, path = image, edit.PRELOAD
    for mount in entries(spec, "mounts"):
        if destination(mount) in ("/etc", edit.PRELOAD):
            if mount.get("type") != "bind" and not {"bind", "rbind"} & set(mount.get("options") or ()):
                return b""
            root, path = bundle / mount["source"], edit.PRELOAD[len(destination(mount)) :]

    found = _find(root, path, edit.PRELOAD)
    if found.path.split("/")[1] in ("dev", "proc", "sys", edit.OUR_FOLDER[1:]):
        raise _unusable(edit.PRELOAD, f"it is a link to {found.path!r:.80}")
    if path and found.mode is not None and not stat.S_ISREG(found.mode):
        raise _unusable(edit.PRELOAD, "it is not a regular file")
    if len(found.content) > rootfs.MAX_BYTES:
        raise _unusable(edit.PRELOAD, f"it is larger than {rootfs.MAX_BYTES >> 10}KiB")
    return found.content


def _find(root: Path, path: str, name: str) -> rootfs.Found:
    try:
        return rootfs.find(root, path)
    except OSError as error:
        raise _unusable(name, error.strerror or str(error)) from error


def _unusable(name: str, cause: str) -> Refusal:
    return Refusal(f"A share is capped through the container's {name}, but {cause}. Remove it from the image.")
