"""An Ansible callback that logs each start of ssh, scp or sftp, so loops and action plugins' own calls count too."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ansible.plugins.callback import CallbackBase
from ansible.plugins.loader import connection_loader


def _log(**fields: object) -> None:
    peak_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    with open(os.environ["REMOTE_CALLS_LOG"], "a") as log:
        log.write(json.dumps({**fields, "peak_kib": peak_kib}) + "\n")


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "remote_calls"

    def __init__(self) -> None:
        super().__init__()
        # No event tells of a call. The workers are forked from this process, and so get the wrapped method.
        # The idle shell of the lock on runs passes through it too.
        ssh = connection_loader.get("ssh", class_only=True)
        build = ssh._build_command

        def logged(connection: Any, *arguments: Any, **options: Any) -> Any:
            _log(host=connection.host)
            return build(connection, *arguments, **options)

        ssh._build_command = logged

    def v2_playbook_on_stats(self, stats: Any) -> None:
        _log(changed=sum(stats.changed.values()))
