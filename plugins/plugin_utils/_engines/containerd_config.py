"""Decide what containerd's files should hold. This runs on the controller, because hosts have no TOML library.

Each change goes into the last file that has the plugin's table. containerd 1 takes that table alone, and containerd 2
lays it over the earlier ones, so that file wins in both.
"""

from __future__ import annotations

import copy
import os
from typing import Any, Callable, Mapping, Sequence

from ...module_utils._engines import changes
from ...module_utils._engines import registry as engine_registry
from ...module_utils._engines.changes import REGISTRY, SETTINGS, Journal
from ...module_utils._engines.registry import CA_FILE, Registry
from ...module_utils._engines.secrets import OUR_AUTH
from ...module_utils._engines.state import CERTS_FOLDER
from . import containerd_runtimes
from .containerd_runtimes import Keys, Table
from .containerd_runtimes import table as _table
from .containerd_toml import TomlFile

SYSTEM_CA = "/etc/ssl/certs/gpuslice-registry.pem"
_RUNTIMES, _IMAGES = 0, 1
# By the file's version: the plugin that holds the runtimes, and the one that holds the registries.
_PLUGINS = {
    1: ("cri", "cri"),
    2: ("io.containerd.grpc.v1.cri", "io.containerd.grpc.v1.cri"),
    3: ("io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images"),
    4: ("io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images"),
}
# `*` is any name.
_TYPES: dict[str, type] = {
    "containerd.default_runtime_name": str,
    "containerd.default_runtime": dict,
    "containerd.untrusted_workload_runtime.options": dict,
    "containerd.runtimes.*.runtime_type": str,
    "containerd.runtimes.*.options.SystemdCgroup": bool,
    "containerd.runtimes.*.options.BinaryName": str,
    "registry.config_path": str,
    "registry.mirrors.*.endpoint": list,
    "registry.configs.*.auth": dict,
    "registry.configs.*.tls": dict,
}
_WORDS = {str: "text in quotes", bool: "true or false, without quotes", list: "a list", dict: "a table"}


class Source:
    """A file, and what it is to hold."""

    def __init__(self, path: str, text: str, journal: Journal, loaded: bool, root: Source | None = None) -> None:
        self.file, self.text, self.journal, self.loaded = TomlFile(path, text), text, journal, loaded
        self.data = copy.deepcopy(self.file.data)
        self.version = self._version(root)
        self.plugins = _PLUGINS[self.version]
        for plugin in {*self.plugins, *_PLUGINS[3]}:
            for keys, kind in _TYPES.items():
                self._check(self.data, ("plugins", plugin, *keys.split(".")), kind)

    def plugin(self, part: int) -> Table | None:
        table: Table | None = self.data.get("plugins", {}).get(self.plugins[part])
        return table

    def set(self, keys: Keys, value: Any, topic: str) -> None:
        if not self.data:
            self.journal = [*self.journal, *changes.between({}, {"version": self.version}, SETTINGS)]
            self.data = {"version": self.version}
        for key in reversed(keys):
            value = {key: value}
        new = _overlay(self.data, value)
        self.data, self.journal = new, [*self.journal, *changes.between(self.data, new, topic)]

    def _version(self, root: Source | None) -> int:
        # Version 2 is the one that every containerd from 1.3 on reads.
        version = self.data.get("version", root.version if root else 1 if self.data else 2)
        if isinstance(version, bool) or not isinstance(version, int) or version not in _PLUGINS:
            raise self.file.refuse("version", f"is {version!r}, and only 1 to 4, without quotes, are known")
        if root and "version" not in self.data and isinstance(self.data.get("plugins"), dict):
            named = (number for number in (version, 2, 3) if set(_PLUGINS[number]) & set(self.data["plugins"]))
            return next(named, version)
        return version

    def _check(self, table: Any, keys: Keys, kind: type) -> None:
        for key, value in table.items():
            if keys[0].lower() in (key.lower(), "*"):
                # An option has several spellings in use. Ours beside another spelling of a key or table might lose.
                if keys[0].islower() and key != keys[0]:
                    raise self.file.refuse(key, f"should be spelt {keys[0]}")
                wanted = dict if keys[1:] else kind
                if not isinstance(value, wanted):
                    raise self.file.refuse(key, f"should be {_WORDS[wanted]}")
                if keys[1:]:
                    self._check(value, keys[1:], kind)


class Config:
    """The files together, as one release of containerd sees them."""

    def __init__(self, files: Sequence[Mapping[str, Any]], release: Sequence[int]) -> None:
        root = Source(**files[0])
        self.sources = [root, *(Source(**file, root=root) for file in files[1:])]
        if release[0] == 1 and root.version >= 3:
            raise root.file.refuse("version", f"is {root.version}, whose tables containerd 1 passes over. It reads 2")
        self.major = max(release[0], 2 if root.version >= 3 else 1)
        versioned = [it for it in self.sources if it.loaded and ("version" in it.data or not root.data)]
        if (2, 0) <= tuple(release) < (2, 3):
            # These translate older tables only when the last version that they meet, other than 1, is 2.
            if [3, *(it.version for it in versioned if it.version > 1)][-1] >= 3:
                for source in self.sources:
                    source.plugins = _PLUGINS[3]
        elif newer := [it for it in versioned if it.version > max(versioned[0].version, 2)]:
            cause = f"is newer than that of {versioned[0].file.path}, so containerd would not start again"
            raise newer[0].file.refuse("version", cause)

    def table(self, part: int, *keys: str) -> Table:
        table: Table = {}
        for source in self._holders(part):
            table = _overlay(table if self.major >= 2 else {}, source.plugin(part) or {})
        return _table(table, *keys)

    def set(self, part: int, keys: Keys, value: Any, topic: str) -> None:
        if not changes.same(self.table(part, *keys[:-1]).get(keys[-1]), value):
            source = self.deciding(part)
            source.set(("plugins", source.plugins[part], *keys), value, topic)

    def remove(self, part: int, keys: Keys) -> None:
        for source in self._holders(part):
            old = copy.deepcopy(source.data)
            _table(source.plugin(part) or {}, *keys[:-1]).pop(keys[-1], None)
            source.journal = [*source.journal, *changes.between(old, source.data, SETTINGS)]

    def deciding(self, part: int) -> Source:
        return [self.sources[0], *self._holders(part)][-1]

    def _holders(self, part: int) -> list[Source]:
        return [source for source in self.sources if source.loaded and source.plugin(part) is not None]


def read(ask: Callable[[list[str]], dict[str, Any]]) -> dict[str, Any]:
    """What the module finds once it has been told of all `imports`, which the answer then lists."""
    imports: list[str] = []
    while not (found := ask(imports)).get("failed"):
        listed = [pattern for file in found["files"] if file["loaded"] for pattern in _imports(file)]
        if listed == imports:
            break
        imports = listed
    return {**found, "imports": imports}


def _imports(file: Mapping[str, Any]) -> list[str]:
    toml = TomlFile(file["path"], file["text"])
    names = toml.data.get("imports", [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise toml.refuse("imports", "should be a list of texts in quotes")
    return [os.path.normpath(os.path.join(os.path.dirname(file["path"]), name)) for name in names if name]


def answer(found: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The module's option `edit`, for what an earlier call found."""
    config = Config(found["files"], found["release"])
    places: dict[str, Any] = {"certs_folder": None, "ca_file": None, "ca_is_read_at_start": False}
    if options["state"] == "absent":
        for source in config.sources:
            _take_back(source)
    else:
        places = _edit(config, options, found["systemd_cgroup"])
    files = [
        {"path": it.file.path, "before": it.text, "after": it.file.text_for(it.data), "journal": it.journal}
        for it in config.sources
    ]
    return {"files": files, **places}


def _edit(config: Config, options: Mapping[str, Any], systemd_cgroup: bool) -> dict[str, Any]:
    registry = engine_registry.read(options["registry"])
    for source in config.sources if registry else ():
        source.data, source.journal = changes.undo(source.data, source.journal, REGISTRY)
    if options["binary"]:
        _set_runtimes(config, options["binary"], systemd_cgroup)
    folder = _certs_folder(config.table(_IMAGES, "registry"))
    ca_file = _trust(config, registry, folder) if registry else None
    return {"certs_folder": folder, "ca_file": ca_file, "ca_is_read_at_start": ca_file == SYSTEM_CA}


def _set_runtimes(config: Config, binary: str, systemd_cgroup: bool) -> None:
    for keys, cause in containerd_runtimes.deprecated(config.table(_RUNTIMES), binary) if config.major < 2 else ():
        raise config.deciding(_RUNTIMES).file.refuse(keys[-1], cause)
    for source in config.sources if config.major >= 2 else ():
        newer = _table(source.data, "plugins", _PLUGINS[3][_RUNTIMES], "containerd")
        if source.loaded and newer and config.deciding(_RUNTIMES).plugins != _PLUGINS[3]:
            cause = f'belongs to version 3, and would override our runtime in "{config.deciding(_RUNTIMES).plugins[0]}"'
            raise source.file.refuse(_PLUGINS[3][_RUNTIMES], f"{cause}. Convert it with `containerd config migrate`")
    engine = config.table(_RUNTIMES, "containerd")
    for keys, value in list(containerd_runtimes.wanted_changes(engine, binary, systemd_cgroup, config.major)):
        if value is None:
            config.remove(_RUNTIMES, ("containerd", *keys))
        else:
            config.set(_RUNTIMES, ("containerd", *keys), value, SETTINGS)


def _certs_folder(registry: Table) -> str | None:
    if registry.get("config_path"):
        return str(registry["config_path"]).split(":")[0]
    # CRI refuses to load with config_path beside these older settings.
    older = registry.get("mirrors") or any("tls" in config for config in registry.get("configs", {}).values())
    return None if older else CERTS_FOLDER


def _trust(config: Config, registry: Registry, folder: str | None) -> str | None:
    """Gives the file for the CA, where no hosts.toml can name one."""
    table, address = config.table(_IMAGES, "registry"), registry.address
    if folder:
        if not table.get("config_path"):
            config.set(_IMAGES, ("registry", "config_path"), folder, REGISTRY)
        elif config.major >= 2 and ":" in table["config_path"]:
            # From 2.1 pulls go through the transfer service, which takes the list for one folder and finds nothing.
            # The key has no place in the older versions' table, but containerd reads the newer one from any file.
            config.deciding(_IMAGES).set(("plugins", _PLUGINS[3][_IMAGES], "use_local_image_pull"), True, REGISTRY)
        return None
    if registry.scheme == "http":
        endpoints = [*_table(table, "mirrors", address).get("endpoint", []), f"http://{address}"]
        config.set(_IMAGES, ("registry", "mirrors", address, "endpoint"), list(dict.fromkeys(endpoints)), REGISTRY)
    login = _table(table, "configs", address, "auth")
    if registry.username and (not any(login.values()) or login.get("auth") == OUR_AUTH):
        config.set(_IMAGES, ("registry", "configs", address, "auth", "auth"), OUR_AUTH, REGISTRY)
    if not registry.ca:
        return None
    if config.major >= 2:
        return SYSTEM_CA  # it has dropped `tls`
    ca_file = f"{CERTS_FOLDER}/{address}/{CA_FILE}"
    config.set(_IMAGES, ("registry", "configs", address, "tls", "ca_file"), ca_file, REGISTRY)
    return ca_file


def _take_back(source: Source) -> None:
    before = _table(source.plugin(_RUNTIMES) or {}, "containerd", "runtimes")
    source.data, _ = changes.undo(source.data, source.journal)
    # What others have added since may depend on it.
    if source.data and "version" in source.file.data:
        source.data.setdefault("version", source.file.data["version"])
    containerd_runtimes.without_shim(_table(source.plugin(_RUNTIMES) or {}, "containerd"), before)


def _overlay(under: Table, over: Table) -> Table:
    both = [key for key in over if isinstance(under.get(key), dict) and isinstance(over[key], dict)]
    return {**under, **over, **{key: _overlay(under[key], over[key]) for key in both}}
