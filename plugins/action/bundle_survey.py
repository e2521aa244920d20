"""Write a survey on the controller."""

from __future__ import annotations

from pathlib import Path

from ..module_utils._host import atomic
from ..plugin_utils._bundle.builder import survey
from ..plugin_utils._common.action import OnController, Result, failed
from ..plugin_utils._inventory import inventory
from ..plugin_utils._registry import entries as registry_entries


class ActionModule(OnController):
    errors = (ValueError,)

    def perform(self, options: Result) -> Result:
        variables, path = self.variables, Path(options["path"]).resolve()
        groups = variables["groups"]
        if not groups.get("gpu"):
            return failed("The inventory has no host in the group `gpu`. Name it with -i.")
        hostvars, registry = variables["hostvars"], inventory.registry_host(groups)
        outputs = {host: hostvars[host]["_bundle_surveyed"]["stdout"] for host in variables["ansible_play_hosts"]}
        try:
            entries = registry_entries.parse(hostvars[registry].get("registry_images"))
            images = [entry.source for entry in entries if entry.source]
            text = survey.render(outputs, groups, hostvars, registry, images).encode()
            changed = not path.exists() or path.read_bytes() != text
            if changed and not self._task.check_mode:
                atomic.write(path, text)
        except OSError as error:
            return failed(f"The survey can't be written: {error}. Set survey_path.")
        self._display.display(f"Survey of {len(outputs)} hosts: {path}")
        return {"changed": changed, "path": str(path)}
