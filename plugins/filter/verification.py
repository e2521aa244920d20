"""Filters over the results of the verification modules. Internal to this collection."""

from __future__ import annotations

from typing import Any, Callable

from ..module_utils._verify.rows import NOTHING, Check, failures, result
from ..plugin_utils._kube.kubelet import LEFT_TO_NVIDIA
from ..plugin_utils._verify.report import describe_host
from ..plugin_utils._verify.table import rows_of_tasks


def left_to_nvidia(check: str) -> dict[str, Any]:
    return result([Check(NOTHING, check, "gpuslice's plugin").skipped(LEFT_TO_NVIDIA)])


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "verification_rows": rows_of_tasks,
            "verification_host": describe_host,
            "verification_failures": failures,
            "verification_left_to_nvidia": left_to_nvidia,
        }
