"""Documentation for the action plugin of the same name."""

DOCUMENTATION = """
module: cluster_state
short_description: Read all that the role device_plugin needs to know about a cluster
description:
  - Internal to this collection.
  - Asks the API server from the controller, in one task, and changes nothing. No host is contacted.
requirements:
  - The Python package C(kubernetes) on the controller
author: The gpuslice maintainers (!UNKNOWN)
options:
  kubeconfig:
    description: A kubeconfig, as a dictionary or as a path on the controller.
    type: raw
    required: true
  namespace:
    description: The namespace of our pods. It need not exist.
    type: str
    required: true
  pull_secret:
    description: The C(.dockerconfigjson) that our pods' pull secret should hold, in base64.
    type: str
"""

EXAMPLES = """
- name: The cluster's state is known
  gpuslice.cluster.cluster_state:
    kubeconfig: ~/.kube/config
    namespace: gpuslice-system
  register: cluster
"""

RETURN = """
release:
  description: The API server's version as C(tag), and the APIs and features that follow from it.
  type: dict
  returned: success
nodes:
  description: Every node, with its labels, our annotations, its taints, addresses, capacity and engine.
  type: list
  elements: dict
  returned: success
certificates:
  description: The webhook's Secret without its key, or nothing.
  type: list
  elements: dict
  returned: success
has_pull_secret:
  description: Whether our pods' pull secret holds O(pull_secret).
  type: bool
  returned: success
has_metrics_token:
  description: Whether the Secret C(gpuslice-metrics) holds a token.
  type: bool
  returned: success
has_service_monitors:
  description: Whether the cluster knows the kind ServiceMonitor.
  type: bool
  returned: success
operator_namespaces:
  description: Where NVIDIA's GPU Operator runs its pods, by its ClusterPolicy.
  type: list
  elements: str
  returned: success
has_runtime_class:
  description: Whether the RuntimeClass C(nvidia) exists.
  type: bool
  returned: success
ready:
  description: The names of the namespace's DaemonSets and Deployments whose pods are all current and ready.
  type: list
  elements: str
  returned: success
"""
