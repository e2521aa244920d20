"""Reads the operator's key on the controller for the module driver_signing, so that no task's arguments hold it."""

from __future__ import annotations

from ..plugin_utils._common.action import Action, Result
from ..plugin_utils._driver.files import signing_arguments


class ActionModule(Action):
    errors = (ValueError,)

    def perform(self, options: Result) -> Result:
        names = [str(options.get(option, "")).strip() for option in ("key", "certificate")]
        return self.call(signing_arguments(self._loader, *names))
