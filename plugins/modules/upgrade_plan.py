"""Documentation only. The action plugin of the same name runs on the controller."""

DOCUMENTATION = """
module: upgrade_plan
short_description: Show what an upgrade will do, and put the changes of driver in order
description:
  - Internal to this collection.
  - Reads what the role C(upgrade) has found on each host, prints the plan, and fails with all that stands in its way.
options:
  hosts:
    description: The GPU hosts of the run, in the order of their turns.
    type: list
    elements: str
    required: true
  cluster:
    description: What M(gpuslice.cluster.upgrade_node) has read. Empty for a Docker-only fleet.
    type: dict
    default: {}
  batch_size:
    description: How many hosts change their driver at a time.
    type: int
    default: 1
  sole_control_plane:
    description: Whether a cluster's only control plane gets a turn.
    type: bool
    default: false
  steps:
    description: Which of V(parts) and V(driver) the run does.
    type: list
    elements: str
    default: [parts, driver]
author: The gpuslice maintainers (!UNKNOWN)
"""

EXAMPLES = "\n# See roles/upgrade/tasks/main.yml.\n"

RETURN = """
plan:
  description: The plan, for the role's later plays.
  type: dict
  returned: success
"""
