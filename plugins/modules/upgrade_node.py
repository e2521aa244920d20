"""Documentation only. The action plugin of the same name runs on the controller."""

DOCUMENTATION = """
module: upgrade_node
short_description: Take a Kubernetes node out of service for a change of driver, and bring it back
description:
  - Internal to this collection.
  - Runs on the controller. Pods leave through the eviction API, which keeps to their disruption budgets.
  - Pods of DaemonSets, static pods and our own stay.
options:
  kubeconfig:
    description: The cluster's credentials.
    type: dict
    required: true
  name:
    description: The node. V(read) needs none.
    type: str
    default: ""
  state:
    description:
      - V(read) returns all nodes and their GPU pods.
      - V(cordoned) marks the cordon as ours, unless the node had one. V(uncordoned) lifts only such a cordon.
      - V(drained) evicts O(pods), V(ready) waits for the node, and V(recovered) for O(workloads).
    type: str
    choices: [read, cordoned, drained, ready, uncordoned, recovered]
    default: read
  resumed:
    description: Whether an interrupted turn goes on, so that a cordon with our mark is ours.
    type: bool
    default: false
  pods:
    description:
      - The pods that must leave. Those with a limit in C(share_names) or of C(nvidia.com), and those that C(seeing)
        names as NAMESPACE/NAME; with C(everything), all.
    type: dict
    default: {}
  evict_bare_pods:
    description: Whether pods without a controller are evicted. Otherwise they are waited for.
    type: bool
    default: false
  delete_emptydir_data:
    description: Whether pods with an emptyDir on disk are evicted. Otherwise they are waited for.
    type: bool
    default: false
  workloads:
    description: What V(cordoned) returned.
    type: list
    elements: dict
    default: []
  cordoned:
    description: What V(uncordoned) returned. If true, V(recovered) does not wait for pods that cannot be scheduled.
    type: bool
    default: false
  timeout:
    description: How many seconds to wait.
    type: int
    default: 0
attributes:
  check_mode:
    description: Can run in check mode.
    details: Only V(read) runs.
    support: partial
author: The gpuslice maintainers (!UNKNOWN)
"""

EXAMPLES = "\n# See roles/upgrade/tasks/before_reboot.yml.\n"

RETURN = """
cordoned:
  description: Whether the node keeps a cordon that is not ours.
  type: bool
  returned: for V(uncordoned)
nodes:
  description: The cluster's nodes.
  type: list
  returned: for V(read)
pods:
  description: By node, each GPU pod's NAMESPACE/NAME with whether it has a controller.
  type: dict
  returned: for V(read)
pods_with_data:
  description: Those of the pods that have an emptyDir on disk.
  type: list
  returned: for V(read)
workloads:
  description: The ReplicaSets and StatefulSets that will lose pods, each with how many it has ready.
  type: list
  returned: for V(cordoned)
"""
