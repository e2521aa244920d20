"""Gives the module run_lock a process that ends with this run."""

from __future__ import annotations

from ..plugin_utils._common.action import Action, Result
from ..plugin_utils._host import presence


class ActionModule(Action):
    _supports_check_mode = False

    def perform(self, options: Result) -> Result:
        return self.call({"claim": presence.claim(presence.start(self._connection).pid)})
