"""Small images, and the archives that tools make of them."""

import gzip
import io
import json
import tarfile

from ansible_collections.gpuslice.cluster.plugins.module_utils._registry import image_layers
from ansible_collections.gpuslice.cluster.plugins.module_utils._registry.image_layers import (
    LAYER_TYPES,
    OCI_INDEX,
    OCI_MANIFEST,
    describe,
    encode,
)
from ansible_collections.gpuslice.cluster.plugins.module_utils._registry.layout import REF_NAME, Layout


class Made(Layout):
    """A layout that takes manifests as a registry does."""

    def put_manifest(self, media_type, data, tag=""):
        description = {"mediaType": media_type, **self.put_blob(data)}
        if tag:
            others = self.entries() if (self.folder / "index.json").exists() else []
            entries = [entry for entry in others if entry.get("annotations", {}).get(REF_NAME) != tag]
            entries.append({**description, "annotations": {REF_NAME: tag}})
            (self.folder / "index.json").write_bytes(encode({"schemaVersion": 2, "manifests": entries}))
        return description


def tar(members):
    """A member's value is its content, or a link's type and target."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, value in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(value, tuple):
                member.type, member.linkname, value = *value, b""
            member.size = len(value)
            archive.addfile(member, io.BytesIO(value))
    return data.getvalue()


def parts(content, architecture="amd64"):
    layer = tar({"content": f"{content} {architecture}".encode()})
    rootfs = {"type": "layers", "diff_ids": [describe(layer)["digest"]]}
    return layer, encode({"architecture": architecture, "os": "linux", "rootfs": rootfs})


def layout(folder, name, architectures=("amd64", "ppc64le"), kind=OCI_MANIFEST):
    made, children = Made(folder), []
    for architecture in architectures:
        layer, config = parts(name, architecture)
        manifest = {
            "schemaVersion": 2,
            "mediaType": kind,
            "config": {"mediaType": "application/vnd.oci.image.config.v1+json", **made.put_blob(config)},
            "layers": [{"mediaType": LAYER_TYPES[kind], **made.put_blob(gzip.compress(layer, mtime=0))}],
        }
        platform = {"os": "linux", "architecture": architecture}
        children.append({**made.put_manifest(kind, encode(manifest)), "platform": platform})
    index = OCI_INDEX if kind == OCI_MANIFEST else image_layers.DOCKER_INDEX
    made.put_manifest(index, encode({"schemaVersion": 2, "mediaType": index, "manifests": children}), name)
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return made


def as_published(folder, name):
    """With what public indexes also list: an attestation, and Windows, whose base layer stays with its vendor."""
    made = layout(folder, name)
    index = made.document(made.find(name)["digest"])
    statement = {"mediaType": "application/vnd.in-toto+json", **made.put_blob(b'{"_type": "statement"}')}
    # Uncompressed, which any skopeo changes if it may.
    own = {"mediaType": "application/vnd.oci.image.layer.v1.tar", **made.put_blob(tar({"own": b""}))}
    foreign = {**describe(b"windows"), "urls": ["https://windows.invalid/layer"]}
    foreign["mediaType"] = "application/vnd.oci.image.layer.nondistributable.v1.tar+gzip"
    for system, architecture, layers in (("unknown", "unknown", [statement]), ("windows", "amd64", [foreign, own])):
        platform = {"os": system, "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
        config = made.put_blob(encode({**platform, "rootfs": rootfs}))
        config["mediaType"] = "application/vnd.oci.image.config.v1+json"
        manifest = {"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": config, "layers": layers}
        index["manifests"].append({**made.put_manifest(OCI_MANIFEST, encode(manifest)), "platform": platform})
    made.put_manifest(OCI_INDEX, encode(index), name)
    return made


def push(folder, repository, name, tag="1", **more):
    made = layout(folder, name, **more)
    made.push(made.find(name), repository, tag)
    return made


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def docker_save(*names, content="saved"):
    """As Docker before 25 writes it, with a link in place of a layer that it has saved already."""
    layer, config = parts(content)
    manifest = [{"Config": "c.json", "RepoTags": list(names), "Layers": ["b/layer.tar"]}]
    link = (tarfile.SYMTYPE, "../a/layer.tar")
    return {"b/layer.tar": link, "a/layer.tar": layer, "c.json": config, "manifest.json": json.dumps(manifest).encode()}


def architectures(repository, tag="1"):
    """Those whose manifest, configuration and layers can all be had."""
    found = []
    for child in repository.manifest(tag)[1].get("manifests", [{"digest": tag}]):
        manifest = repository.manifest(child["digest"])[1]
        if all(repository.has_blob(layer["digest"]) for layer in manifest["layers"]):
            found.append(repository.document(manifest["config"]["digest"])["architecture"])
    return found
