"""What the role notebook decides. Internal to this collection."""

from __future__ import annotations

from typing import Any, Callable

from ..plugin_utils._notebook import docker, pod, settings


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "notebook": settings.notebook,
            "notebook_config": settings.config,
            "notebook_container": docker.container,
            "notebook_place": pod.place,
            "notebook_url": settings.url,
        }
