"""Tells the module registry_image how the site's registry is reached."""

from __future__ import annotations

from ..plugin_utils._common.action import Action, Result
from ..plugin_utils._registry.site import with_access


class ActionModule(Action):
    errors = (ValueError,)

    def perform(self, options: Result) -> Result:
        return self.call(with_access(options, self.variables, self._templar.template))
