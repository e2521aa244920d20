"""Build a payload on the controller."""

from __future__ import annotations

from typing import ClassVar

from ..plugin_utils._common.action import OnController, Result
from ..plugin_utils._payload import payload


class ActionModule(OnController):
    rules: ClassVar = {
        "required_if": [("part", "release", ("architecture", "python")), ("part", "layer", ("base_image",))]
    }

    def perform(self, options: Result) -> Result:
        if options["part"] == "layer":
            return {"archive": str(payload.image_layer(options["base_image"])), "folder": f"/{payload.IMAGE_FOLDER}"}
        release = payload.release(options["architecture"], options["python"])
        return {"archive": str(release.archive), "name": release.name, "checksums": release.checksums}
