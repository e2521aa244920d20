"""A registry's folder under containerd's config_path. containerd reads it at each pull, so it needs no restart."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

from .record import Record
from .registry import CA_FILE, Registry
from .service import read_text

HOSTS, CA = "hosts.toml", "ca"
_PLAIN_HOSTS = "hosts.toml of insecure_registries"  # a kind that older records may have
_BEGIN, _END = "# BEGIN gpuslice: replaced at each run", "# END gpuslice"
_BLOCK = re.compile(rf"(?:^\r?\n)?^{_BEGIN}.*?^{_END}\r?\n?", re.MULTILINE | re.DOTALL)


def serve(record: Record, registry: Registry, folder: str | None, ca_file: str | None = None) -> None:
    """With no folder, config.toml names the registry itself, and only `ca_file` is needed. Earlier files go."""
    wanted = set()
    if folder:
        path = f"{_home(folder, registry.address)}/hosts.toml"
        record.put(path, _with_block(read_text(path) or "", registry, path), HOSTS, secret=bool(registry.auth))
        wanted.add(path)
        ca_file = f"{os.path.dirname(path)}/{CA_FILE}"
    if registry.ca and ca_file:
        record.put(ca_file, registry.ca, CA)
        wanted.add(ca_file)
    for path in set(record.paths(HOSTS, CA)) - wanted:
        record.take_back(path, record.restored(path, _without_block))


def take_back(record: Record) -> None:
    for path in record.paths(HOSTS, _PLAIN_HOSTS, CA):
        record.take_back(path, record.restored(path, _without_block))


def _home(folder: str, address: str) -> str:
    # From 1.7 on, containerd looks for this spelling first.
    other = re.sub(r":(\d+)$", r"_\1_", address)
    return f"{folder}/{other if os.path.isdir(f'{folder}/{other}') else address}"


def _without_block(text: str) -> str:
    return _BLOCK.sub("", text)


def _with_block(text: str, registry: Registry, path: str) -> str:
    """Our table goes at the end or where it was, so nothing of the operator's is lost."""
    head, *tail = _BLOCK.split(text.lstrip("\ufeff"))
    url = f"{registry.scheme}://{registry.address}"
    if re.search(rf"""host\s*\.\s*["']{re.escape(url)}["']""", _without_block(text)):
        url += "/v2"  # the same host, under a name that TOML does not take for a second definition
    block = f'{_BEGIN}\n[host."{url}"]\n  capabilities = ["pull", "resolve"]\n'
    if registry.scheme == "https":
        block += _certificates(Path(path).parent, bool(registry.ca))
    if registry.auth:
        block += f'  [host."{url}".header]\n    Authorization = "Basic {registry.auth}"\n'
    gap = "" if not head else "\n" if head.endswith("\n") else "\n\n"
    return f"{head}{gap}{block}{_END}\n{''.join(tail)}"


def _certificates(home: Path, with_ours: bool) -> str:
    """containerd uses the certificates in the folder unasked only while it has no hosts.toml."""
    authorities = sorted(str(path) for path in home.glob("*.crt") if path.name != CA_FILE)
    authorities += [str(home / CA_FILE)] * with_ours
    keys = {path: path.with_suffix(".key") for path in sorted(home.glob("*.cert"))}
    clients = [[str(path), str(key) if key.exists() else ""] for path, key in keys.items()]
    return "".join(
        f"  {key} = {json.dumps(paths)}\n" for key, paths in (("ca", authorities), ("client", clients)) if paths
    )
