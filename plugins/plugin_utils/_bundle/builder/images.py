"""Copies images with skopeo into a cache of blobs, with every architecture and with their digests unchanged."""

from __future__ import annotations

import contextlib
import json
import re
import tempfile
import time
from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Sequence

from ....module_utils._bundle.manifest import size_text
from ....module_utils._host import atomic
from ....module_utils._registry import archive as registry_archive
from ....module_utils._registry import image_layers
from ....module_utils._registry.image_layers import OCI_INDEX, Document, split_name
from ..writer import Source
from .downloads import REPORT_SECONDS, TRIES, Say
from .downloads import digest as sha256
from .programs import BuildError, attempt

PROGRAMS = ("skopeo",)
FOLDER = "images"
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_FINAL = re.compile("unknown|not found|denied|unauthorized|x509|HTTP response to HTTPS|no space|no such host")


@dataclass(frozen=True)
class Image:
    name: str
    purpose: str
    digest: str
    origin: str  # the name that it was pulled by, or the archive's path


class Store:
    def __init__(self, cache: Path, say: Say, insecure: Sequence[str] = (), pause: float = 1.0) -> None:
        self.cache, self._say, self._insecure, self._pause = cache, say, insecure, pause
        (cache / "blobs/sha256").mkdir(parents=True, exist_ok=True)

    def path(self, digest: str) -> Path:
        return self.cache / "blobs/sha256" / digest.rpartition(":")[2].rpartition("/")[2]

    def pull(self, name: str, digest: str = "") -> str:
        """The digest of `name`, all of which is in the cache afterwards. With a known digest, a tag is not asked."""
        registry, path, tag, pinned = split_name(name)
        repository, digest = f"docker://{registry or 'docker.io'}/{path}", digest or pinned
        verify = f"tls-verify={str(registry not in self._insecure).lower()}"
        if not (digest and self.path(digest).exists()):
            version = f"@{digest}" if digest else f":{tag or 'latest'}"
            digest = self._keep(self._skopeo(name, "inspect", "--raw", f"--{verify}", repository + version).encode())
        document = self._read(digest)
        if document.get("schemaVersion") != 2:
            raise BuildError(f"The image {name} has Docker's first format, which engines no longer run. Push it anew.")
        # skopeo puts a Docker manifest list into an OCI layout only by converting it, so it gets one image at a time.
        for entry in document.get("manifests", [{"digest": digest}]):
            if entry.get("mediaType") in (OCI_INDEX, image_layers.DOCKER_INDEX):
                self.pull(name, entry["digest"])
            elif not self.has(entry["digest"]):
                architecture = entry.get("platform", {}).get("architecture")
                title = f"{name} for {architecture}" if architecture else name
                self._pull_one(title, repository, entry["digest"], verify)
        return digest

    def _pull_one(self, title: str, repository: str, digest: str, verify: str) -> None:
        source = f"{repository}@{digest}"
        if "--preserve-digests" in attempt("skopeo", "copy", "--help").text:
            self._copy(title, source, "--preserve-digests", f"--src-{verify}")
            return
        # Before 1.6, as on Ubuntu 22.04, it leaves the layers as they are but rewrites Docker's two documents.
        self._copy(title, source, "--dest-oci-accept-uncompressed-layers", f"--src-{verify}")
        for part in ((), ("--config",)):
            if not self.has(digest):
                self._keep(self._skopeo(title, "inspect", "--raw", *part, f"--{verify}", source).encode())
        if not self.has(digest):
            raise BuildError(f"This skopeo can't copy {title} without changing it. Install version 1.6 or later.")

    def load(self, archive: Path) -> dict[str, str]:
        """The digest of each image in what `docker save` or an OCI tool wrote, by its name, which may be empty."""
        try:
            memo = self.cache / f"archive-{sha256(archive)}.json"
            found: dict[str, str] = json.loads(memo.read_bytes()) if memo.exists() else {}
            if found and all(map(self.has, found.values())):
                return found
            self._say(f"{archive}: unpacking")
            with tempfile.TemporaryDirectory(dir=self.cache) as work:
                layout, images = registry_archive.unpack(archive, Path(work))
                found = {name: image["digest"] for name, image in images.items()}
                for image in found.values():
                    if not layout.path(image).exists():  # an index of the platforms that were saved
                        self._keep(image_layers.encode(layout.document(image)))
                for blob in Path(work).glob("blobs/sha256/*"):
                    if sha256(blob) != blob.name:
                        raise ValueError(f"its blob {blob.name} is damaged. Copy or save it again")
                    blob.replace(self.path(blob.name))
            if not all(map(self.has, found.values())):
                raise ValueError("it lacks a part of an image. Save it again")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BuildError(f"The archive {archive} in registry_images can't be used: {error}.") from None
        self._keep(json.dumps(found).encode(), memo)
        return found

    def _copy(self, title: str, source: str, *options: str) -> None:
        with tempfile.TemporaryDirectory(dir=self.cache) as work, futures.ThreadPoolExecutor(1) as pool:
            command = ["--tmpdir", work, "copy", "--quiet", "--remove-signatures", *options]
            command += ["--dest-shared-blob-dir", str(self.cache / "blobs"), source, f"oci:{work}/layout"]
            before, running = self._size(work), pool.submit(self._skopeo, title, *command)
            while futures.wait([running], REPORT_SECONDS).not_done:
                self._say(f"{title}: {size_text(max(0, self._size(work) - before))}")
            running.result()

    def has(self, digest: str) -> bool:
        try:
            return all(self.path(blob).exists() for blob in self.blobs(digest))
        except FileNotFoundError:
            return False

    def blobs(self, digest: str) -> Iterator[str]:
        yield digest
        document = self._read(digest)
        for entry in document.get("manifests", ()):
            yield from self.blobs(entry["digest"])
        for entry in (document["config"], *document["layers"]) if "config" in document else ():
            # Windows' base layers stay with their vendor.
            if not entry.get("urls"):
                yield entry["digest"]

    def architectures(self, digest: str) -> list[str]:
        document = self._read(digest)
        if "manifests" in document:
            return sorted({name for entry in document["manifests"] for name in self.architectures(entry["digest"])})
        config = self._read(document["config"]["digest"])
        name = config.get("architecture", "")
        return [_ARCHITECTURES.get(name, name)] if config.get("os") == "linux" else []

    def layout(self, images: Sequence[Image]) -> Iterator[Source]:
        """One OCI layout, in which images share their blobs."""
        owners = {blob: image for image in reversed(images) for blob in self.blobs(image.digest)}
        for blob, image in owners.items():
            file = self.path(blob)
            about = ("image", image.name, image.digest, image.origin, file.name)
            yield Source(f"{FOLDER}/blobs/sha256/{file.name}", file, *about)
        index = {"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": [self._entry(image) for image in images]}
        yield Source(f"{FOLDER}/index.json", image_layers.encode(index), origin="gpuslice")
        yield Source(f"{FOLDER}/oci-layout", b'{"imageLayoutVersion":"1.0.0"}', origin="gpuslice")

    def describe(self, image: Image) -> dict[str, Any]:
        where = {"transport": "oci", "path": FOLDER, "ref": image.name}
        return {**vars(image), **where, "architectures": self.architectures(image.digest)}

    def _entry(self, image: Image) -> Document:
        document = self._read(image.digest)
        return {
            "mediaType": image_layers.media_type_of(document),
            "digest": image.digest,
            "size": self.path(image.digest).stat().st_size,
            "annotations": {"org.opencontainers.image.ref.name": image.name},
        }

    def _read(self, digest: str) -> Any:
        try:
            return json.loads(self.path(digest).read_bytes())
        except ValueError:
            raise BuildError(f"{self.path(digest)} is not an image's manifest. Delete it, and build again.") from None

    def _keep(self, data: bytes, path: Path | None = None) -> str:
        digest = str(image_layers.describe(data)["digest"])
        atomic.write(path or self.path(digest), data, contended=True)
        return digest

    def _size(self, work: str = "") -> int:
        total = 0
        for file in (*self.cache.glob("blobs/sha256/*"), *(Path(work).glob("layout/*") if work else ())):
            with contextlib.suppress(FileNotFoundError):  # skopeo renames what is complete
                total += file.stat().st_size
        return total

    def _skopeo(self, title: str, *arguments: str) -> str:
        """A try that brings a new layer does not count, and no layer is fetched twice."""
        failures = 0
        while True:
            before, result = self._size(), attempt("skopeo", *arguments)
            if not result.status:
                return result.text
            said = result.errors.strip().rpartition("msg=")[2]
            failures = 1 if self._size() > before else failures + 1
            if failures == TRIES or _FINAL.search(said):
                raise BuildError(
                    f"The image {title} can't be copied: {said}\nCheck its name. Log in to a private registry with "
                    "`skopeo login`, and list one without TLS in gpuslice_insecure_registries."
                )
            self._say(f"{title}: {said}; trying again")
            time.sleep(self._pause * 2 ** (failures - 1))
