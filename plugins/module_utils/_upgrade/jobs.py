"""The jobs outside Kubernetes that stand in the way of a change of driver."""

from __future__ import annotations

import json
import re
from typing import Any, Sequence

from .._driver import state as state_driver
from .._host.machine import Machine, Output, attempts
from . import record
from .record import UpgradeError

_DRIVER_MOUNT = re.compile(r"/lib(cuda|nvidia-ml)\.so| /dev/nvidia")
_GONE = re.compile("no such (container|object)", re.IGNORECASE)
_POD_LABEL = "io.kubernetes.pod.uid"
# Docker waits for each container as long as its own --stop-timeout says.
_STOP_SECONDS = 3600


class Docker:
    def __init__(self, machine: Machine, socket: str) -> None:
        """With no socket, the host has no running Docker."""
        self._machine, self._socket = machine, socket

    def gpu_containers(self) -> dict[str, str]:
        """Names by id. One that is idle counts too: it has the old driver's libraries, and would fail on the new."""
        found = self._inspect(self._call("ps", "--quiet", "--no-trunc").split() if self._socket else [])
        return {
            each["Id"]: each["Name"].lstrip("/")
            for each in found
            if _POD_LABEL not in (each["Config"].get("Labels") or {}) and self._has_cards(each)
        }

    def stop(self, ids: Sequence[str]) -> None:
        # One may have ended by itself. The caller sees which still run.
        self._run("stop", *ids, timeout=_STOP_SECONDS)

    def start(self, ids: Sequence[str]) -> list[str]:
        """Returns why some did not start. One that ran with --rm is gone, and one that restarts by itself runs."""
        failures = []
        for each in self._inspect(ids):
            try:
                if not each["State"]["Running"]:
                    self._call("start", each["Id"])
            except UpgradeError as error:
                failures.append(f"The container {each['Name'].lstrip('/')} did not start again. {error}")
        return failures

    def _has_cards(self, container: dict[str, Any]) -> bool:
        devices = container["HostConfig"].get("Devices") or ()
        mounts = self._machine.text(f"/proc/{container['State']['Pid']}/mountinfo")
        return bool(_DRIVER_MOUNT.search(mounts)) or any(one["PathOnHost"].startswith("/dev/nvidia") for one in devices)

    def _inspect(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        if not ids:
            return []
        done = self._run("container", "inspect", *ids)
        errors = [line for line in done.errors.splitlines() if line and not line.startswith("WARNING")]
        if done.status and not (errors and all(map(_GONE.search, errors))):
            raise UpgradeError(f"`docker inspect` failed: {done.errors.strip()}")
        return list(json.loads(done.text))

    def _call(self, *arguments: str) -> str:
        done = self._run(*arguments, timeout=300)
        if done.status:
            raise UpgradeError(f"`docker {arguments[0]}` failed: {done.errors.strip()}")
        return done.text

    def _run(self, *arguments: str, timeout: float = 60) -> Output:
        return self._machine.run("docker", "-H", f"unix://{self._socket}", *arguments, timeout=timeout)


def stop_containers(machine: Machine, docker: Docker) -> bool:
    """They are recorded first, so that a run that is cut short still starts them again."""
    ids = list(docker.gpu_containers())
    if ids:
        earlier = (record.read(machine) or record.BLANK)["containers"]
        record.update(machine, {"containers": list(dict.fromkeys([*earlier, *ids]))})
        docker.stop(ids)
    return bool(ids)


def remaining(machine: Machine, docker: Docker, seconds: float) -> list[str]:
    """The jobs that are still there after waiting so long for them."""
    for _ in attempts(seconds, 1):
        containers = [f"the container {name}" for name in docker.gpu_containers().values()]
        if not (jobs := containers or [f"the process {user}" for user in state_driver.card_users(machine)]):
            break
    return jobs
