"""Finds and checks the files on the controller that the driver's variables name."""

from __future__ import annotations

import base64
import contextlib
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ansible.errors import AnsibleError

from .. import ROOT

with contextlib.suppress(ImportError):  # `ansible-test sanity` imports this file without it
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

KEY, CERTIFICATE = "nvidia_driver_signing_key", "nvidia_driver_signing_certificate"


def find(loader: Any, variable: str, name: str) -> Path:
    """A relative path starts at the playbook's folder, or else at the working one."""
    if "\n" in name or "-----" in name or len(name) > 1024:
        raise ValueError(f"{variable} holds a file's content. Set it to the file's path on the controller.")
    places = [Path(loader.path_dwim(name)), Path(name).expanduser().absolute()]
    found = next((place for place in places if place.is_file()), None)
    if found is None:
        # A secret that was pasted in another form must not be shown.
        shown = f" {name}" if variable != KEY or re.search(r"^[/~]|\.\w{1,5}$", name) else ""
        raise ValueError(f"The controller has no file{shown} for {variable}. Set it to the file's path there.")
    return found


def from_bundle(place: str, folder: Path = ROOT / "files") -> str:
    """A bundle brings the driver's file along, so the inventory that built it also works inside the site."""
    brought = folder / unquote(place.partition("?")[0].rpartition("/")[2])
    return str(brought) if brought.is_file() else place


def signing_arguments(loader: Any, key_name: str, certificate_name: str) -> dict[str, str]:
    """The key as PEM and the certificate as DER in base64. Either file may be PEM or DER, and in a vault."""
    key_bytes, certificate_bytes = _read(loader, KEY, key_name), _read(loader, CERTIFICATE, certificate_name)
    try:
        read_key = (
            serialization.load_pem_private_key if b"-----BEGIN" in key_bytes else serialization.load_der_private_key
        )
        key = read_key(key_bytes, None)
    except TypeError:
        raise ValueError(
            f"The key in {key_name} has a passphrase, which DKMS cannot enter. Remove it with `openssl pkey`, "
            "and protect the file with `ansible-vault encrypt`."
        ) from None
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(f"{key_name} holds no private key. Set {KEY} to a PEM or DER file that does.") from None
    try:
        is_pem = b"-----BEGIN" in certificate_bytes
        certificate = (x509.load_pem_x509_certificate if is_pem else x509.load_der_x509_certificate)(certificate_bytes)
    except ValueError:
        raise ValueError(
            f"{certificate_name} holds no certificate. Set {CERTIFICATE} to a PEM or DER file that does."
        ) from None
    if key.public_key() != certificate.public_key():
        raise ValueError(f"The key in {key_name} does not belong to the certificate in {certificate_name}.")
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    der = certificate.public_bytes(serialization.Encoding.DER)
    return {"key": pem.decode(), "certificate": base64.b64encode(der).decode()}


def _read(loader: Any, variable: str, name: str) -> bytes:
    path = str(find(loader, variable, name))
    try:
        plain = loader.get_real_file(path)
        try:
            return Path(plain).read_bytes()
        finally:
            loader.cleanup_tmp_file(plain)
    except (AnsibleError, OSError) as error:
        raise ValueError(f"{name}, which {variable} names, cannot be read: {error}") from None
