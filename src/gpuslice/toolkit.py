"""The settings of NVIDIA's container toolkit that matter to us."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gpuslice.request import Refusal

CONFIG = Path("/etc/nvidia-container-runtime/config.toml")
CDI_PREFIX = "cdi.k8s.io/"
IGNORES_VARIABLE = (
    f"{CONFIG} has accept-nvidia-visible-devices-envvar-when-unprivileged = false, so NVIDIA's runtime would give a "
    "share no GPU. Set accept-nvidia-visible-devices-as-volume-mounts = true there."
)


@dataclass(frozen=True)
class Toolkit:
    accepts_variable: bool = True  # in a container that is not privileged
    accepts_mounts: bool = False
    swarm_variables: tuple[str, ...] = ()
    annotation_prefixes: tuple[str, ...] = (CDI_PREFIX,)
    sets_cgroups: bool = True


def read() -> Toolkit:
    try:
        return parse(CONFIG.read_text(encoding="utf-8-sig", errors="replace"))
    except FileNotFoundError:
        return Toolkit()


@lru_cache(maxsize=4)  # each container's start reads the file twice
def parse(text: str) -> Toolkit:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        top = tomllib.loads(text)
        cdi = top.get("nvidia-container-runtime", {}).get("modes", {}).get("cdi", {})
        return Toolkit(
            accepts_variable=top.get("accept-nvidia-visible-devices-envvar-when-unprivileged") is not False,
            accepts_mounts=top.get("accept-nvidia-visible-devices-as-volume-mounts") is True,
            swarm_variables=tuple(top.get("swarm-resource", "").replace(",", " ").split()),
            annotation_prefixes=tuple(map(str, cdi.get("annotation-prefixes") or [CDI_PREFIX])),
            sets_cgroups=top.get("nvidia-container-cli", {}).get("no-cgroups") is not True,
        )
    except ValueError as error:
        raise Refusal(f"{CONFIG} is not valid TOML: {error}. Fix the file.") from None
    except (AttributeError, TypeError, RecursionError):
        raise Refusal(f"{CONFIG} has a value of the wrong type. Compare it with `nvidia-ctk config default`.") from None
