"""Fetch config.toml, edit it here where there is a TOML library, and have the module put it in force."""

from __future__ import annotations

import importlib.util
import json
from typing import Mapping

from ..module_utils._engines.service import EngineError
from ..plugin_utils._common.action import Action, Result, failed
from ..plugin_utils._engines import containerd_config
from ..plugin_utils._payload import requirements


class ActionModule(Action):
    errors = (EngineError,)

    def perform(self, options: Result) -> Result:
        if importlib.util.find_spec("tomlkit") is None:
            return failed(f"This needs tomlkit. {requirements.FIX}")

        # Ansible blanks a password wherever a result has its letters, which would spoil the files' text.
        registry = options.get("registry")
        asking = {**options, "registry": {**registry, "password": ""} if isinstance(registry, Mapping) else registry}
        # The answer has the files' text, with whatever secrets they hold, and -vvv prints what comes over SSH.
        context = self._connection._play_context
        was, context.no_log = context.no_log, True
        try:
            found = containerd_config.read(lambda imports: self.call({**asking, "imports": imports}))
        finally:
            context.no_log = was
        if found.get("failed"):
            return found
        edit = containerd_config.answer(found, found["options"])
        return self.call({**options, "imports": found["imports"], "edit": json.dumps(edit)})
