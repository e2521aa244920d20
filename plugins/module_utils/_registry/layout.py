"""A folder in the OCI image layout, and its way into a registry.

skopeo reads only OCI's media types from a layout, so it would change the digests of Docker's, or refuse them.
"""

from __future__ import annotations

import json
import re
from pathlib import Path

from .._host import atomic
from . import image_layers
from .api import Repository
from .image_layers import INDEXES, OCI_INDEX, Document, is_same

REF_NAME = "org.opencontainers.image.ref.name"
FULL_NAME = "io.containerd.image.name"  # Docker and containerd put only the tag in the other
MAX_DOCUMENT_BYTES = 16 << 20


class Layout:
    """Raises ValueError for what is missing or malformed."""

    def __init__(self, folder: str | Path, has_bare_tags: bool = False) -> None:
        self.folder = Path(folder)
        self._has_bare_tags = has_bare_tags  # other tools name an image `latest`, where a bundle's `ubuntu` is a name
        self.left_out: list[str] = []  # platforms that an index lists and the folder lacks
        self._made: dict[str, bytes] = {}  # indexes of our own, since the folder may be read-only

    def entries(self) -> list[Document]:
        entries: list[Document] = read_json(self.folder / "index.json")["manifests"] or []
        return entries

    def images(self) -> dict[str, Document]:
        """The description of each image by its name, which is empty for one that has none, or only a tag."""
        grouped: dict[str, dict[str, Document]] = {}
        for entry in self.entries():
            grouped.setdefault(_name(entry, self._has_bare_tags), {})[entry["digest"]] = entry
        if len(grouped) > 1 and all(
            "platform" not in entry and _is_attached(entry) for entry in grouped.get("", {}).values()
        ):
            grouped.pop("", None)
        return {name: self._as_one(name, list(entries.values())) for name, entries in grouped.items()}

    def find(self, name: str) -> Document | None:
        return next((image for own, image in self.images().items() if own and is_same(own, name)), None)

    def push(self, image: Document, repository: Repository, tag: str = "") -> None:
        """The tag comes last and blobs that arrived are skipped, so the next push finishes an interrupted one."""
        media_type, document = self.manifest(image["digest"])
        for child in document.get("manifests", []):
            self.push(child, repository)
        for blob in _blobs(document):
            if not repository.has_blob(blob["digest"]):
                with self._present(blob["digest"]).open("rb") as body:
                    repository.upload(blob["digest"], body)
        repository.put_manifest(media_type, self._bytes(image["digest"]), tag)

    def manifest(self, reference: str) -> tuple[str, Document]:
        document = self.document(reference)
        return image_layers.media_type_of(document), document

    def document(self, digest: str) -> Document:
        document: Document = json.loads(self._bytes(digest))
        return document

    def put_blob(self, data: bytes) -> Document:
        description = image_layers.describe(data)
        self.path(description["digest"]).parent.mkdir(parents=True, exist_ok=True)
        atomic.write(self.path(description["digest"]), data)
        return description

    def path(self, digest: str) -> Path:
        if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
            raise ValueError(f"{digest!r} is not a SHA-256 digest")
        return self.folder / "blobs" / digest.replace(":", "/")

    def _present(self, digest: str) -> Path:
        if not self.path(digest).is_file():
            raise ValueError(f"it lacks the blob {digest}")
        return self.path(digest)

    def _bytes(self, digest: str) -> bytes:
        data = self._made.get(digest) or _read(self._present(digest))
        if image_layers.describe(data)["digest"] != digest:
            raise ValueError(f"its blob {digest} is damaged")
        return data

    def _as_one(self, name: str, entries: list[Document]) -> Document:
        if len(entries) == 1:
            return self._without_absent(entries[0])
        platforms = {json.dumps(entry["platform"], sort_keys=True) for entry in entries if "platform" in entry}
        if len(platforms) < len(entries):
            called = f"named {name}" if name else "that have no full name"
            raise ValueError(f"it holds {len(entries)} images {called}. Save each as REGISTRY/PATH:TAG, or alone")
        return self._index({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries})

    def _without_absent(self, image: Document) -> Document:
        """`docker save` keeps an index whole, though it saves only the platforms that were pulled."""
        media_type, document = self.manifest(image["digest"])
        if media_type not in INDEXES:
            return image
        kept = [child for child in document["manifests"] if self._is_saved(child)]
        if kept == document["manifests"]:
            return image
        if not kept:
            raise ValueError(f"it lacks every image of the index {image['digest']}")
        absent = image_layers.runnable({"manifests": [child for child in document["manifests"] if child not in kept]})
        self.left_out += [child["platform"].get("architecture", "") for child in absent]
        return self._index({**document, "mediaType": media_type, "manifests": kept})

    def _is_saved(self, child: Document) -> bool:
        if not self.path(child["digest"]).is_file():
            return False
        # Of another platform there may be the manifest, and the layers that it shares with one that was pulled.
        manifest = self.document(child["digest"])
        parts = [[manifest["config"]], manifest["layers"]] if "layers" in manifest else []
        return all(any(self.path(blob["digest"]).is_file() for blob in blobs) for blobs in parts if blobs)

    def _index(self, document: Document) -> Document:
        data = image_layers.encode(document)
        description = {"mediaType": document["mediaType"], **image_layers.describe(data)}
        self._made[description["digest"]] = data
        return description


def read_json(path: Path) -> Document:
    if not path.is_file():
        raise ValueError(f"it lacks {path.name}")
    document: Document = json.loads(_read(path))
    return document


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise ValueError(f"its document {path.name} is larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
    return path.read_bytes()


def _blobs(manifest: Document) -> list[Document]:
    if "manifests" in manifest:
        return []
    return [manifest["config"], *(layer for layer in manifest["layers"] if not layer.get("urls"))]


def _name(entry: Document, has_bare_tags: bool) -> str:
    annotations = entry.get("annotations") or {}
    name: str = annotations.get(FULL_NAME) or annotations.get(REF_NAME, "")
    return "" if has_bare_tags and not re.search("[/:]", name) else name


def _is_attached(entry: Document) -> bool:
    """A signature or an attestation, which containerd lists beside the image that it is about."""
    return "io.containerd.manifest.subject" in (entry.get("annotations") or {})
