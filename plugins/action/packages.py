"""Keeps the module packages to the bundle's repositories on a site that has one."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._common.action import Action, Result, failed

NOTHING: dict[str, Any] = {
    "installed": {},
    "errors": "",
    **{name: [] for name in ("removed", "held", "released", "streams", "lacking")},
}


class ActionModule(Action):
    def perform(self, options: Result) -> Result:
        only = options.get("only") or self._templar.template(self.variables.get("_gpuslice_offline"))
        bundle = self._templar.template(self.variables.get("gpuslice_bundle"))
        coming = [*(options.get("first") or []), *(options.get("install") or [])]
        if only and not self._task.check_mode:
            options["only"] = only
        elif (only or bundle) and (coming or options.get("install_if_offered")):
            # The bundle may not be served yet, and the host's own sources must not be contacted.
            if coming and not self._task.check_mode:
                return failed("gpuslice_bundle is set, but not served. Run site.yml without --tags.")
            if coming:
                return {**NOTHING, "changed": True, "msg": f"Would install {', '.join(coming)} from the bundle."}
            return {**NOTHING, "skipped": True, "msg": "The bundle is not served yet."}
        elif only or bundle:
            options["streams"] = []
        return self.call(options)
