"""Send an archive to the host for the module of the same name."""

from __future__ import annotations

from typing import ClassVar

from ..plugin_utils._common.action import Action, Result


class ActionModule(Action):
    _supports_check_mode = False
    specification: ClassVar = {"src": {"required": True}, "dest": {"required": True}}

    def perform(self, options: Result) -> Result:
        return self.call({**options, "src": self.send(options["src"], "archive.tar.gz")})
