"""Names of images, and one more layer on an image: the documents of the OCI image format."""

from __future__ import annotations

import gzip
import hashlib
import json
import re
from typing import TYPE_CHECKING, Any, Dict, Mapping

if TYPE_CHECKING:
    from .api import Repository

Document = Dict[str, Any]

OCI_INDEX = "application/vnd.oci.image.index.v1+json"
OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
DOCKER_INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
INDEXES = (OCI_INDEX, DOCKER_INDEX)
LAYER_TYPES = {
    OCI_MANIFEST: "application/vnd.oci.image.layer.v1.tar+gzip",
    DOCKER_MANIFEST: "application/vnd.docker.image.rootfs.diff.tar.gzip",
}

_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    rf"(?P<path>{_COMPONENT}(?:/{_COMPONENT})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?",
    re.ASCII,
)


def split_name(image: str) -> tuple[str, str, str, str]:
    """Registry, path, tag and digest of an image's name, read as Docker reads it. Missing parts are empty."""
    first, slash, rest = image.partition("/")
    registry, name = (first, rest) if slash and ("." in first or ":" in first or first == "localhost") else ("", image)
    match = _NAME.fullmatch(name)
    if not match:
        raise ValueError(f"{image!r} is not the name of an image. Write it as REGISTRY/PATH:TAG, in lower case.")
    return registry, match["path"], match["tag"] or "", match["digest"] or ""


def place(image: str) -> tuple[str, str]:
    """The path and tag that an image gets in the site's registry."""
    _, path, tag, digest = split_name(image)
    return path, tag or digest.replace(":", "-") or "latest"


def is_same(first: str, second: str) -> bool:
    """Whether two names mean one image, as python:3 and docker.io/library/python:3 do."""

    def spelled_out(name: str) -> tuple[str, str, str]:
        registry, path, tag, digest = split_name(name)
        registry = registry or "docker.io"
        return (
            registry,
            f"library/{path}" if registry == "docker.io" and "/" not in path else path,
            digest or tag or "latest",
        )

    return spelled_out(first) == spelled_out(second)


def encode(document: Document) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def describe(data: bytes) -> Document:
    return {"digest": f"sha256:{hashlib.sha256(data).hexdigest()}", "size": len(data)}


def media_type_of(manifest: Document) -> str:
    """OCI's documents need not state theirs."""
    return manifest.get("mediaType") or (OCI_INDEX if "manifests" in manifest else OCI_MANIFEST)


def runnable(index: Document) -> list[Document]:
    """An index's Linux images. It also lists attestations, which would not be true of a changed image."""
    return [entry for entry in index["manifests"] if entry.get("platform", {}).get("os") == "linux"]


def config_with_layer(config: Document, diff_id: str, environment: Mapping[str, str]) -> Document:
    settings = config.get("config") or {}
    kept = [entry for entry in settings.get("Env") or [] if entry.partition("=")[0] not in environment]
    changed = {
        **config,
        "config": {**settings, "Env": kept + [f"{name}={value}" for name, value in environment.items()]},
        "rootfs": {**config["rootfs"], "diff_ids": [*config["rootfs"]["diff_ids"], diff_id]},
    }
    # Docker wants one entry for each layer, or none at all.
    if config.get("history"):
        changed["history"] = [*config["history"], {"created_by": "gpuslice"}]
    return changed


def manifest_with_layer(manifest: Document, media_type: str, config: Document, layer: Document) -> Document:
    return {
        "schemaVersion": 2,
        "mediaType": media_type,
        "config": {"mediaType": manifest["config"]["mediaType"], **config},
        "layers": [*manifest["layers"], {"mediaType": LAYER_TYPES[media_type], **layer}],
    }


def add_layer(store: Repository, base: str, tag: str, layer: bytes, environment: Mapping[str, str]) -> Document:
    """Make `tag` the image `base` plus `layer`, for each of its architectures."""
    described = store.put_blob(layer)
    diff_id = describe(gzip.decompress(layer))["digest"]

    def extend(reference: str, tag: str = "") -> Document:
        media_type, old = store.manifest(reference)
        if media_type in INDEXES:
            images = [{"platform": entry["platform"], **extend(entry["digest"])} for entry in runnable(old)]
            new = {"schemaVersion": 2, "mediaType": media_type, "manifests": images}
        else:
            config = config_with_layer(store.document(old["config"]["digest"]), diff_id, environment)
            new = manifest_with_layer(old, media_type, store.put_blob(encode(config)), described)
        return store.put_manifest(media_type, encode(new), tag)

    return extend(base, tag)
