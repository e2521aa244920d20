"""What the inventory says about the registry. Role defaults are not seen from other hosts, so they stand here too."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Mapping

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._registry.image_layers import split_name
from .._inventory import inventory
from .._inventory.inventory import HOST_FORM

# bcrypt reads no further.
MAX_PASSWORD_BYTES = 72


@dataclass(frozen=True)
class Settings:
    """Each field after the first three is the variable registry_FIELD."""

    host: str
    endpoint: str  # HOST[:PORT] that nodes pull from
    project: str  # of an outside registry
    external: str = ""
    port: int = 5000
    push_port: int = 0
    tls: bool | None = None  # None keeps what the registry has
    passwords: bool | None = None
    data_folder: str = "/var/lib/docker-registry"
    delete: bool = False
    binary: str = ""
    secrets_folder: str = ""
    new_secrets: bool = False
    certificate_days: int = 825
    ca_certificate: str = ""
    certificate: str = ""
    pull_username: str = "pull"
    push_username: str = "push"
    ca_key: str = field(default="", repr=False)
    key: str = field(default="", repr=False)
    pull_password: str = field(default="", repr=False)
    push_password: str = field(default="", repr=False)

    @property
    def name(self) -> str:
        """The registry's name or address, as a certificate has it."""
        return re.sub(r":\d+$", "", self.endpoint).strip("[]")

    @property
    def prefix(self) -> str:
        return f"{self.endpoint}/{self.project}".rstrip("/")

    @property
    def push_endpoint(self) -> str:
        return f"{self.endpoint.rpartition(':')[0]}:{self.push_port}"


_DEFAULTS = {entry.name: entry.default for entry in fields(Settings)[3:]}
VARIABLES = ("registry_address", *(f"registry_{name}" for name in _DEFAULTS))


def read(host: str, variables: Mapping[str, Any]) -> Settings:
    """Raises ValueError, whose text never holds a secret."""
    values = {name: _typed(name, variables.get(f"registry_{name}"), default) for name, default in _DEFAULTS.items()}
    if values["external"]:
        endpoint, project = _split_external(values["external"])
    else:
        endpoint, project = endpoint_of(host, variables), ""
        values["push_port"] = values["push_port"] or values["port"] + 1
        if not inventory.is_port(values["push_port"]) or values["push_port"] == values["port"]:
            raise ValueError(
                f"The port for pushes is {values['push_port']}. "
                f"Set registry_push_port to {inventory.PORT_FORM}, other than registry_port."
            )
    values["data_folder"] = os.path.normpath(values["data_folder"])
    values["secrets_folder"] = os.path.abspath(
        os.path.expanduser(values["secrets_folder"] or _own_folder(host, variables.get("inventory_file")))
    )
    for name in ("ca_certificate", "ca_key", "certificate", "key"):
        values[name] = values[name].replace("\ufeff", "").replace("\r\n", "\n")
    for role in ("pull", "push"):
        # A file's or a YAML block's last line break is no part of a password.
        values[f"{role}_password"] = values[f"{role}_password"].rstrip("\r\n")
        if not re.fullmatch(r"[^:\s#][^:\s]*", values[f"{role}_username"]):
            raise ValueError(f"Set registry_{role}_username to a name without a colon or a space.")
        if not values[f"{role}_password"].isprintable():
            raise ValueError(f"registry_{role}_password holds a line break or another control character. Remove it.")
    return Settings(host, endpoint, project, **values)


def endpoint_of(name: str, variables: Mapping[str, Any]) -> str:
    """HOST:PORT at which the other hosts reach the registry on the host `name`, which has `variables`."""
    host = str(variables.get("registry_address") or inventory.address(name, variables))
    port = variables.get("registry_port", Settings.port)
    if not inventory.is_host(host):
        raise ValueError(f"The registry's address is {host!r}. Set registry_address on {name} to {HOST_FORM}.")
    if not inventory.is_port(port):
        raise ValueError(f"The registry's port is {port!r}. Set registry_port on {name} to {inventory.PORT_FORM}.")
    return f"[{host}]:{int(port)}" if ":" in host else f"{host}:{int(port)}"


def sites_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "gpuslice/sites"


def _own_folder(host: str, inventory_file: object) -> Path:
    """Two sites may well give their hosts the same names, but they are not in the same inventory file."""
    origin = hashlib.sha256(os.path.realpath(str(inventory_file or "/")).encode()).hexdigest()[:8]
    return sites_folder() / f"{re.sub(r'[^A-Za-z0-9_.-]', '_', host)}-{origin}"


def _typed(name: str, value: Any, default: object) -> Any:
    if value is None or value == "" or (default is None and value == "auto"):
        return default
    try:
        if default is None or isinstance(default, bool):
            return boolean(value)
        return int(value) if isinstance(default, int) else str(value)
    except (TypeError, ValueError):
        form = "true, false or auto" if default is None else "true or false"
        form = "a number" if type(default) is int else form
        raise ValueError(f"The variable registry_{name} is {value!r}. Set it to {form}.") from None


def _split_external(external: str) -> tuple[str, str]:
    endpoint, _, project = external.rstrip("/").partition("/")
    try:
        is_name = split_name(f"{external.rstrip('/')}/image")[0] == endpoint
    except ValueError:
        is_name = False
    if not is_name or not re.fullmatch(r"(\w[\w.-]*|\[[0-9a-fA-F:]+\])(:\d+)?", endpoint, re.ASCII):
        # The value is not shown: a URL may hold a password.
        raise ValueError(
            "Set registry_external to HOST[:PORT][/PROJECT] in lower case and without https://, such as "
            "harbor.example.com/gpu. A host's name without a dot needs the port."
        )
    return endpoint, project
