"""Change an engine's files as one, and keep on the host what is needed to take the changes back.

For each file the record has its `kind`, whether it `existed`, its former `mode`, the digest of what was `written`, and
a journal of `changes`. It has the `original` text only while nobody else has edited the file. `folders` are those made.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping

from . import secrets, service
from .changes import Journal
from .registry import Registry
from .service import EngineError

VERSION = 1
SUFFIX = ".gpuslice-record"
PRIVATE = 0o600
_WHOLLY_OURS = ("gpuslice-ca.crt", "gpuslice-registry.pem", "gpuslice.yaml")
_ROUNDS = 50_000


@dataclass(frozen=True)
class File:
    text: str | None
    mode: int | None = None

    @staticmethod
    def read(path: str) -> File:
        text = service.read_text(path)
        return File(None) if text is None else File(text, os.stat(path).st_mode & 0o7777)


class Record:
    """Collects changes in memory until `commit`."""

    def __init__(self, beside: str) -> None:
        self.path = beside + SUFFIX
        self._stored = File.read(self.path)
        self.data = _parse(self._stored.text, self.path)
        self.files: dict[str, dict[str, Any]] = self.data["files"]
        self.changes: dict[str, tuple[File, File]] = {}
        self._folders: set[str] = set(self.data.pop("folders", ()))  # ours, and to go once they are empty

    def paths(self, *kinds: str) -> list[str]:
        return [path for path, entry in self.files.items() if entry["kind"] in kinds]

    def journal(self, path: str) -> Journal:
        return list(self.files.get(path, {}).get("changes", ()))

    def put(self, path: str, text: str, kind: str, journal: Journal | None = None, *, secret: bool = False) -> None:
        before = File.read(path)
        after = File(text, PRIVATE if secret and (before.mode is None or before.mode & 0o077) else before.mode)
        if after != before:
            self.changes[path] = (before, after)
            if path not in self.files:
                self._folders.update(str(folder) for folder in Path(path).parents if not folder.exists())
                found = {"existed": before.text is not None, "original": before.text, "mode": before.mode}
                self.files[path] = {"kind": kind, **found}
            elif self.files[path]["written"] != _digest(before.text):
                self.files[path].pop("original", None)
            self.files[path]["written"] = _digest(text)
        if journal is not None and path in self.files:
            self.files[path]["changes"] = journal

    def is_as_written(self, path: str) -> bool:
        entry = self.files.get(path, {})
        return "original" in entry and entry["written"] == _digest(service.read_text(path))

    def restored(self, path: str, without_ours: Callable[[str], str] = str) -> str | None:
        """The former text to the byte, or, if others have edited the file since, its text with only our part out."""
        if self.is_as_written(path):
            original: str | None = self.files[path]["original"]
            return original
        text = service.read_text(path)
        return text and without_ours(text)

    def take_back(self, path: str, text: str | None) -> None:
        """Put `text` in the file, and forget it."""
        before, intact = File.read(path), self.is_as_written(path)
        entry = self.files.pop(path, {"existed": True})
        # After later edits the mode stays tight, since they may hold passwords.
        after = File(text, entry["mode"] if intact else before.mode)
        if text is None or (not entry["existed"] and text.strip() in ("", "{}")):
            after = File(None)
        if after != before:
            self.changes[path] = (before, after)

    def commit(self, module: Any) -> None:
        """An interrupted run must leave no change unrecorded, so new entries are stored first and old ones go last."""
        if module.check_mode:
            return
        self._folders.update(str(folder) for folder in Path(self.path).parents if not folder.exists())
        try:
            if self.changes:
                self._store({**_parse(self._stored.text, self.path)["files"], **self.files})
            for path, (_, after) in self.changes.items():
                _write(path, after)
        except OSError:
            with contextlib.suppress(OSError):  # the first error is the cause
                self.roll_back()
            raise
        self._store(self.files)
        self._remove_empty_folders()

    def roll_back(self) -> None:
        for path, (before, _) in self.changes.items():
            _write(path, before)
        _write(self.path, self._stored)
        self._remove_empty_folders()

    def settle(self, module: Any, registry: Registry | None, watched: Iterable[str] = ()) -> None:
        """Note that the files as they are now serve `registry`, so that the next run need not call the module."""
        if module.check_mode:
            return
        self.data.pop("unread", None)
        if registry:
            salt = self.data.get("settled", {}).get("salt") or os.urandom(16).hex()
            self.data["settled"] = {"salt": salt, "digest": fingerprint(registry, salt), "files": self.state(watched)}
        self._store(self.files)

    def result(self, module: Any) -> dict[str, Any]:
        def shown(path: str, text: str | None) -> str:
            return text or "" if path.endswith(_WHOLLY_OURS) else secrets.shown(text)

        diffs = [
            {
                "before": shown(path, before.text),
                "after": shown(path, after.text),
                "before_header": path,
                "after_header": path,
            }
            for path, (before, after) in self.changes.items()
        ]
        diff = {"diff": diffs[0] if len(diffs) == 1 else diffs} if module._diff and diffs else {}
        return {"changed": bool(self.changes), **diff}

    def forget(self) -> None:
        """With its last file taken back, nothing is left of the record."""
        for key in set(self.data) - {"version", "files"}:
            del self.data[key]

    def state(self, watched: Iterable[str]) -> str:
        """Changes with any file of the record or of `watched`."""
        return _digest(repr([(path, File.read(path)) for path in sorted({*self.files, *watched})]))

    def _store(self, files: Mapping[str, Any]) -> None:
        text = json.dumps({**self.data, "files": files, "folders": sorted(self._folders)}, indent=1) + "\n"
        _write(self.path, File(text, PRIVATE) if files or {"settled", "imports"} & set(self.data) else File(None))

    def _remove_empty_folders(self) -> None:
        for folder in sorted(self._folders, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
                self._folders.discard(folder)


def settled(beside: str, watched: Iterable[str] = ()) -> dict[str, str] | None:
    """The salted fingerprint of the registry that the files serve, unless one of them has changed since."""
    with contextlib.suppress(EngineError):  # the engine's module reports it
        record = Record(beside)
        mark = record.data.get("settled")
        if mark and not record.data.get("unread") and mark["files"] == record.state(watched):
            return {"salt": mark["salt"], "digest": mark["digest"]}
    return None


def fingerprint(registry: Registry, salt: str) -> str:
    """Slow and salted, because it goes into the host's facts and a password goes into it."""
    values = json.dumps(dataclasses.astuple(registry)).encode()
    return hashlib.pbkdf2_hmac("sha256", values, bytes.fromhex(salt), _ROUNDS).hex()


def _parse(text: str | None, path: str) -> dict[str, Any]:
    try:
        data: dict[str, Any] = dict(json.loads(text)) if text else {"version": VERSION, "files": {}}
        if data["version"] != VERSION:
            raise EngineError(f"{path} has version {data['version']}, and this gpuslice knows {VERSION}. Upgrade it.")
        return {**data, "files": dict(data["files"])}
    except (ValueError, TypeError, KeyError) as error:
        raise EngineError(
            f"{path}, the record of what gpuslice changed, is damaged: {error}. Restore it, or delete it and lose the "
            "former values."
        ) from error


def _write(path: str, file: File) -> None:
    if File.read(path) != file:
        service.write_text(path, file.text, file.mode)


def _digest(text: str | None) -> str:
    return "" if text is None else hashlib.sha256(text.encode()).hexdigest()
