"""What the modules that fill the registry share: their options, copying by name, and their errors."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Iterator

from .._host.machine import Machine
from .api import ENDPOINT_OPTIONS, Endpoint, RegistryError, Repository
from .image_layers import describe, media_type_of, split_name
from .layout import Layout

ARGUMENTS = {
    "registry": {"type": "str", "required": True},
    "access": {"type": "dict", "options": ENDPOINT_OPTIONS, "apply_defaults": True},
    "insecure_sources": {"type": "list", "elements": "str", "default": []},
    "layout": {"type": "path"},
}


class Target:
    """The registry that a module fills."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.endpoint = Endpoint(module.params["registry"], **module.params["access"])

    def repository(self, path: str) -> Repository:
        return Repository(self.endpoint, path)

    def digest(self, path: str, tag: str) -> str | None:
        """In check mode the registry may not be there yet, or not have its new settings."""
        try:
            # Where nodes ask, which also answers during a collection.
            return Repository(replace(self.endpoint, push_address=""), path).digest(tag)
        except RegistryError:
            if self.module.check_mode:
                return None
            raise

    def copy(self, source: str, path: str, tag: str) -> None:
        if not self.module.params["layout"]:
            self._mirror(source, path, tag)
            return
        with reading(f"The bundle's images in {self.module.params['layout']}"):
            layout = Layout(self.module.params["layout"])
            image = layout.find(source)
            if image:
                layout.push(image, self.repository(path), tag)
                return
        raise ValueError(f"Neither the registry nor the bundle has {source}. Build the bundle again with that image.")

    def _mirror(self, source: str, path: str, tag: str) -> None:
        """By digest, since skopeo may then change nothing. Before 1.9 it would compress attestations, and fail."""
        registry, source_path, source_tag, digest = split_name(source)
        origin = f"docker://{registry or 'docker.io'}/{source_path}"
        verify = f"tls-verify={str(registry not in self.module.params['insecure_sources']).lower()}"
        version = f"@{digest}" if digest else f":{source_tag or 'latest'}"
        manifest = self._skopeo(source, "inspect", "--raw", f"--{verify}", origin + version)
        document, digest = json.loads(manifest), describe(manifest)["digest"]
        destination = f"docker://{self.endpoint.address}/{self.endpoint.full_path(path)}"
        with tempfile.TemporaryDirectory(prefix="gpuslice-registry-") as folder, tempfile.TemporaryFile("w") as login:
            options = ["--all", "--quiet", f"--src-{verify}", *self._destination_options(Path(folder), login)]
            if document.get("schemaVersion") == 2:
                self._skopeo(source, "copy", *options, f"{origin}@{digest}", f"{destination}@{digest}")
                self.repository(path).put_manifest(media_type_of(document), manifest, tag)
            else:  # Docker's first format, which a registry takes only converted
                self._skopeo(source, "copy", *options, origin + version, f"{destination}:{tag}")

    def _skopeo(self, source: str, verb: str, *arguments: str) -> bytes:
        direct = [os.environ.get("NO_PROXY") or os.environ.get("no_proxy")]
        direct += [] if self.endpoint.use_proxy else [self.endpoint.address]
        proxies = {"NO_PROXY": ",".join(filter(None, direct))}
        done = Machine.on_path().run("skopeo", verb, "--retry-times=3", *arguments, timeout=None, environment=proxies)
        if done.status:
            raise ValueError(
                f"{source} could not be copied to {self.endpoint.address}: {done.errors.strip()} "
                "Check that this host reaches the source, or name a mirror. "
                "List a source without TLS in gpuslice_insecure_registries."
            )
        return done.text.encode()

    def _destination_options(self, folder: Path, login: IO[str]) -> list[str]:
        """Every user can read a command line, and a killed run leaves its files. So `login` is a file with no name."""
        options = ["--dest-tls-verify=false"] if self.endpoint.scheme == "http" else []
        if self.endpoint.ca:
            (folder / "ca.crt").write_text(self.endpoint.ca)
            options.append(f"--dest-cert-dir={folder}")
        if self.endpoint.auth:
            accounts = {"auths": {self.endpoint.address: {"auth": self.endpoint.auth}}}
            json.dump(accounts, login)
            login.flush()
            options.append(f"--dest-authfile=/proc/{os.getpid()}/fd/{login.fileno()}")
        return options


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """Names the archive or layout in whatever goes wrong with its content."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise ValueError(f"{what} can't be imported: {error}.") from None
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{what} can't be imported: a manifest is malformed ({error!r}).") from None
    except RegistryError as error:
        if "DIGEST_INVALID" not in str(error):
            raise
        raise ValueError(f"{what} can't be imported: a layer is damaged. Copy or save it again.") from None


@contextlib.contextmanager
def reporting(module: Any) -> Iterator[Target]:
    target = Target(module)
    try:
        yield target
    except (ValueError, OSError) as error:
        module.fail_json(msg=str(error))
    except RegistryError as error:
        fix = "See `journalctl -u 'gpuslice-registry*'`, or set registry_address."
        if error.status in (401, 403):
            fix = "Set registry_push_username and registry_push_password to an account that may push there."
        elif "CERTIFICATE_VERIFY_FAILED" in str(error):
            fix = "Set registry_ca_certificate to its CA's certificate, and use a name that its own has."
        endpoint = target.endpoint
        module.fail_json(msg=f"The registry at {endpoint.scheme}://{endpoint.prefix} can't be used: {error}. {fix}")
