"""A host's side of its turn in a driver's rollout."""

from __future__ import annotations

DOCUMENTATION = """
module: upgrade_host
short_description: Keep a host's record of a driver's rollout, and clear its GPUs of jobs outside Kubernetes
description:
  - Internal to this collection.
  - The record is C(/var/lib/gpuslice/upgrade.json). It exists only during the host's turn.
options:
  state:
    description:
      - V(read) changes nothing. V(recorded) writes O(record) over the record's fields.
      - V(idle) waits for Docker's GPU containers and for processes on the GPUs. It does not fail if some remain.
      - V(restarted) starts the containers that V(idle) stopped. V(finished) deletes the record.
      - V(pruned) deletes each release whose library no container has mounted and no process uses, but the current one.
    type: str
    choices: [read, recorded, idle, restarted, finished, pruned]
    default: read
  record:
    description: The fields to write.
    type: dict
    default: {}
  docker_socket:
    description: Where Docker listens. Empty if it does not run.
    type: str
    default: ""
  stop_containers:
    description: Whether V(idle) stops Docker's GPU containers.
    type: bool
    default: false
  wait:
    description: How many seconds V(idle) waits.
    type: int
    default: 0
attributes:
  check_mode:
    description: Can run in check mode.
    details: Only V(read) runs.
    support: partial
author: The gpuslice maintainers (!UNKNOWN)
"""

EXAMPLES = "\n# See roles/upgrade/tasks/drain.yml.\n"

RETURN = """
record:
  description: The record, or null.
  type: dict
  returned: success
containers:
  description: The names of Docker's GPU containers.
  type: list
  returned: for V(read)
unused_releases:
  description: The releases that nothing uses.
  type: list
  returned: for V(read) and V(pruned)
jobs:
  description: What is still on the GPUs.
  type: list
  returned: for V(idle)
failures:
  description: Why containers did not start again.
  type: list
  returned: for V(restarted)
"""

import shutil
from typing import Any, Mapping

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._host.machine import Machine
from ..module_utils._upgrade import jobs as upgrade_jobs
from ..module_utils._upgrade import record as upgrade_record
from ..module_utils._upgrade import releases
from ..module_utils._upgrade.record import UpgradeError


def perform(machine: Machine, options: Mapping[str, Any]) -> dict[str, Any]:
    if options["state"] == "pruned":
        names = releases.unused(machine)
        for name in names:
            shutil.rmtree(machine.path(f"{releases.ROOT}/releases/{name}"))
        return {"changed": bool(names), "unused_releases": names}
    docker, before = upgrade_jobs.Docker(machine, options["docker_socket"]), upgrade_record.read(machine)
    result: dict[str, Any] = {}
    if options["state"] == "read":
        result = {"containers": sorted(docker.gpu_containers().values()), "unused_releases": releases.unused(machine)}
    elif options["state"] == "recorded":
        upgrade_record.update(machine, options["record"])
    elif options["state"] == "idle":
        result["changed"] = options["stop_containers"] and upgrade_jobs.stop_containers(machine, docker)
        result["jobs"] = upgrade_jobs.remaining(machine, docker, options["wait"])
    elif options["state"] == "restarted":
        stopped = before["containers"] if before else []
        result = {"changed": bool(stopped), "failures": docker.start(stopped)}
        # The record may stay, and a later run must not start one that has ended since.
        if stopped:
            upgrade_record.update(machine, {"containers": []})
    else:
        machine.path(upgrade_record.PATH).unlink(missing_ok=True)
    after = upgrade_record.read(machine)
    return {"changed": after != before, "record": after, **result}


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "state": {"choices": ["read", "recorded", "idle", "restarted", "finished", "pruned"], "default": "read"},
            "record": {"type": "dict", "default": {}},
            "docker_socket": {"default": ""},
            "stop_containers": {"type": "bool", "default": False},
            "wait": {"type": "int", "default": 0},
        },
        supports_check_mode=True,
    )
    if module.check_mode and module.params["state"] != "read":
        module.exit_json(skipped=True, msg="Check mode only reads.")
    try:
        module.exit_json(**perform(Machine(), module.params))
    except (UpgradeError, OSError) as error:
        module.fail_json(msg=str(error))


if __name__ == "__main__":
    main()
