"""Which images a site needs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Sequence

from ansible.module_utils.common.validation import check_type_list

from gpuslice.request import Refusal

from ....module_utils._registry.image_layers import place
from ... import ROOT
from ..._host import facts
from ..._kube import plan as kube
from ..._payload import payload
from ..._registry import entries as registry_entries
from .downloads import Say
from .images import Image, Store
from .programs import BuildError
from .request import Request

_DEFAULTS = ROOT / "roles/device_plugin/defaults/main.yml"


@dataclass(frozen=True)
class Wanted:
    purpose: str
    name: str = ""
    archive: Path | None = None


def insecure(variables: Mapping[str, Any]) -> list[str]:
    return list(check_type_list(variables.get("gpuslice_insecure_registries") or []))


def wanted(request: Request, given: Mapping[str, Any]) -> list[Wanted]:
    variables = {**facts.load(_DEFAULTS), **request.choices, **given}
    found = [Wanted("base", variables.get("gpuslice_base_image") or payload.DEFAULT_BASE_IMAGE)]
    scheduler = (variables["gpuslice_scheduler_repository"], variables["gpuslice_scheduler_image"])
    plugins = [dict(target.choices).get("gpuslice_device_plugin") for target in request.targets]
    try:
        for version in request.kubernetes_versions:
            found.append(Wanted("scheduler", kube.scheduler_image(kube.release(version)["tag"], *scheduler)))
        if request.kubernetes_versions and "nvidia" in (variables["gpuslice_device_plugin"], *plugins):
            found.append(Wanted("plugin", variables["device_plugin_nvidia_image"]))
        for entry in registry_entries.parse(
            [*check_type_list(variables.get("registry_images") or []), *request.images]
        ):
            if entry.source:
                found.append(Wanted("site", entry.source))
            elif not entry.remote:
                found.append(Wanted("site", entry.name, registry_entries.locate(entry, variables)))
        for each in found:
            if each.name:
                place(each.name)
    except (ValueError, TypeError, Refusal) as error:
        raise BuildError(str(error)) from None
    return list({(each.archive, each.name): each for each in reversed(found)}.values())[::-1]


def copy(entries: Sequence[Wanted], store: Store, say: Say) -> list[Image]:
    images = []
    for entry in entries:
        if entry.archive is None:
            say(f"Copying {entry.name}")
            images.append(Image(entry.name, entry.purpose, store.pull(entry.name), f"docker://{entry.name}"))
            continue
        found = store.load(entry.archive)
        if entry.name and len(set(found.values())) != 1:
            raise BuildError(f"{entry.archive} holds {len(found)} images, so it can't have the one name {entry.name}.")
        if "" in found and not entry.name:
            raise BuildError(
                f"{entry.archive} holds an image without a full name. "
                "List it in registry_images as {archive: PATH, name: REGISTRY/PATH:TAG}."
            )
        named = {entry.name: next(iter(found.values()))} if entry.name else found
        images += [Image(name, entry.purpose, digest, str(entry.archive)) for name, digest in named.items()]
    taken: dict[tuple[str, str], Image] = {}
    for image in images:
        other = taken.setdefault(place(image.name), image)
        if other.digest != image.digest:
            raise BuildError(
                f"{other.origin} and {image.origin} differ, and both become {':'.join(place(image.name))} in the "
                "site's registry. Keep one."
            )
    return list({image.name: image for image in reversed(images)}.values())[::-1]


def restore(image: Image, store: Store) -> None:
    """Get the very image into the cache, whatever its tag means now."""
    if store.has(image.digest):
        return
    if image.origin.startswith("docker://"):
        store.pull(image.name, image.digest)
    elif image.digest not in store.load(Path(image.origin)).values():
        raise BuildError(f"{image.origin} no longer holds {image.name} with the digest {image.digest}.")


def check_architectures(images: Sequence[Image], request: Request, store: Store) -> None:
    """Ours runs on each GPU host, in Kubernetes and in the verification."""
    base = next((image for image in images if image.purpose == "base"), None)
    present = store.architectures(base.digest) if base else []
    for target in request.targets:
        if base and "toolkit" in target.parts and target.architecture not in present:
            raise BuildError(
                f"{base.name} exists for {', '.join(present) or 'no Linux'}, and not for {target.architecture}. "
                "Set gpuslice_base_image to a Python image that does."
            )
