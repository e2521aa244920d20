"""Fetch config.toml, edit it here where there is a TOML library, and have the module put it in force."""

from __future__ import annotations

import importlib.util
import json
from typing import Any, Mapping

from ansible.plugins.action import ActionBase

from ..module_utils._engines.service import EngineError
from ..plugin_utils._engines import containerd_config
from ..plugin_utils._payload import requirements


class ActionModule(ActionBase):
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        if importlib.util.find_spec("tomlkit") is None:
            return {"failed": True, "msg": f"This needs tomlkit. {requirements.FIX}"}

        # Ansible blanks a password wherever a result has its letters, which would spoil the files' text.
        registry = self._task.args.get("registry")
        if isinstance(registry, Mapping):
            registry = {**registry, "password": ""}
        # The answer has the files' text, with whatever secrets they hold, and -vvv prints what comes over SSH.
        context = self._connection._play_context
        was, context.no_log = context.no_log, True
        try:
            found = containerd_config.read(lambda it: self._call({"registry": registry, "imports": it}, task_vars))
            if found.get("failed"):
                return found
            edit = containerd_config.answer(found, found["options"])
        except EngineError as error:
            return {"failed": True, "msg": str(error)}
        finally:
            context.no_log = was
        return self._call({"edit": json.dumps(edit), "imports": found["imports"]}, task_vars)

    def _call(self, options: dict[str, Any], task_vars: dict[str, Any] | None) -> dict[str, Any]:
        result: dict[str, Any] = self._execute_module(
            "gpuslice.cluster.containerd_runtime", {**self._task.args, **options}, task_vars=task_vars
        )
        return result
