"""Sends the module registry_content those archives whose images the registry lacks."""

from __future__ import annotations

from ..module_utils._registry.archive import checksum
from ..plugin_utils._common.action import Action, Result
from ..plugin_utils._registry import entries as registry_entries
from ..plugin_utils._registry.site import with_access


class ActionModule(Action):
    errors = (ValueError, OSError)

    def perform(self, options: Result) -> Result:
        arguments = with_access(options, self.variables, self._templar.template)
        entries = registry_entries.parse(arguments.pop("images", []))
        archives = [found for entry in entries if entry.archive and (found := self._describe(entry))]
        arguments |= {"names": [entry.source for entry in entries if entry.source], "archives": archives}

        result = self.call(arguments)
        copied = result.get("copied", [])
        # One at a time, so that the host needs room for only one.
        for index in result.get("lacking", []):
            try:
                archives[index]["path"] = self.send(archives[index]["label"], "archive")
                result = self.call(arguments)
            finally:
                archives[index]["path"] = ""
                self._remove_tmp_path(self._connection._shell.tmpdir, force=True)
            copied += result.get("copied", [])
            if result.get("failed"):
                break
        result.pop("lacking", None)
        return {**result, "changed": bool(copied), "copied": copied}

    def _describe(self, entry: registry_entries.Entry) -> dict[str, str] | None:
        if entry.remote:
            return {"label": entry.archive, "path": entry.archive, "name": entry.name}
        path = registry_entries.locate(entry, self.variables)
        if path is None:
            return None  # the role airgap has seen that the bundle has its images
        return {"label": str(path), "checksum": checksum(path), "name": entry.name}
