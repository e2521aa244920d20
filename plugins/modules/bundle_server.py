"""Run the server of a stored bundle's repositories."""

from __future__ import annotations

DOCUMENTATION = r"""
module: bundle_server
short_description: Serve a stored bundle's package repositories over HTTP
description:
  - Internal to this collection.
  - Installs and starts C(gpuslice-bundle.service), and waits until it answers with the bundle that is current.
  - Needs only the host's Python.
author: The gpuslice maintainers (!UNKNOWN)
options:
  folder:
    description: The folder that M(gpuslice.cluster.bundle_store) filled.
    type: path
    required: true
  port:
    description: The TCP port, on all addresses.
    type: int
    required: true
  files:
    description: The text of its program, settings and unit, by path. C(@PYTHON@) stands for the host's Python.
    type: dict
    required: true
attributes:
  check_mode:
    description: Can run in check mode, where it also fails if something else has the port.
    support: full
"""

EXAMPLES = "\n# See roles/airgap/tasks/check.yml.\n"

RETURN = r"""
was_current:
  description: Whether there was nothing to do.
  returned: success
  type: bool
"""

import http.client
import socket
import sys
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._bundle.manifest import BundleError
from ..module_utils._host import atomic, systemd
from ..module_utils._host.footprint import BUNDLE_SETTINGS
from ..module_utils._host.machine import CommandError, Machine, attempts

NAME = "gpuslice-bundle.service"
UNIT = f"/etc/systemd/system/{NAME}"
WANTED = f"/etc/systemd/system/multi-user.target.wants/{NAME}"
PATIENCE_SECONDS = 30


def served(port: int) -> str | None:
    """The name of the bundle that is served on `port`."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("HEAD", "/")
        return connection.getresponse().getheader("Gpuslice-Bundle")
    except (OSError, http.client.HTTPException):
        return None
    finally:
        connection.close()


def require_free(port: int) -> None:
    try:
        socket.create_server(("", port)).close()
    except OSError as error:
        raise BundleError(
            f"The bundle can't be served on port {port} of the registry's host: {error.strerror}. Set airgap_port."
        ) from None


def serve(machine: Machine, folder: Path, port: int, texts: dict[str, str], check_mode: bool) -> bool:
    files = {name: text.replace("@PYTHON@", sys.executable) for name, text in texts.items()}
    stale = [name for name, text in files.items() if machine.text(name) != text]
    current, found = (folder / "current").resolve().name, served(port)
    # Ours may hold the port and be unable to answer.
    if found is None and (
        f'"port": {port}}}' not in machine.text(BUNDLE_SETTINGS) or not systemd.is_active(machine, NAME)
    ):
        require_free(port)
    changed = bool(stale) or found != current or not machine.path(WANTED).is_symlink()
    if check_mode or not changed:
        return changed

    # A reload takes the GPUs from containers that got them through NVIDIA's hook. A new unit needs none.
    reload = UNIT in stale and machine.exists(UNIT)
    for name in stale:
        atomic.write(machine.path(name), files[name].encode(), 0o644)
    atomic.link(machine.path(WANTED), UNIT)
    if reload:
        systemd.control(machine, "daemon-reload")
    systemd.control(machine, "restart", NAME)
    if not any(served(port) == current for _ in attempts(PATIENCE_SECONDS, 0.1)):
        raise BundleError(f"The bundle's server does not answer on port {port}. See `journalctl -u {NAME}`.")
    return True


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "folder": {"type": "path", "required": True},
            "port": {"type": "int", "required": True},
            "files": {"type": "dict", "required": True},
        },
        supports_check_mode=True,
    )
    folder, port, files = (module.params[name] for name in ("folder", "port", "files"))
    try:
        changed = serve(Machine(), Path(folder), port, files, module.check_mode)
        module.exit_json(changed=changed, was_current=not changed)
    except (BundleError, CommandError, OSError) as error:
        module.fail_json(msg=str(error))


if __name__ == "__main__":
    main()
