"""Gives the module run_lock a process that ends with this run."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..plugin_utils._host import presence


class ActionModule(ActionBase):
    _supports_check_mode = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        arguments = {"claim": presence.claim(presence.start(self._connection).pid)}
        try:
            return dict(self._execute_module("gpuslice.cluster.run_lock", arguments, task_vars=task_vars))
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)
