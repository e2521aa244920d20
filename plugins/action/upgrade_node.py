"""Acts on a node from the controller."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from ansible.utils.display import Display

from ..module_utils._upgrade.record import UpgradeError
from ..plugin_utils._common.action import OnController, Result
from ..plugin_utils._common.words import plain
from ..plugin_utils._kube import client as kube_client
from ..plugin_utils._upgrade import nodes as upgrade_nodes
from ..plugin_utils._upgrade.nodes import Node, Selection


class ActionModule(OnController):
    errors = (UpgradeError, ImportError, kube_client.ApiError)

    def perform(self, options: Result) -> Result:
        if self._task.check_mode and options["state"] != "read":
            return {"skipped": True, "msg": "Check mode only reads."}
        with kube_client.connected(options["kubeconfig"]) as client:
            return _perform(client, options)


def _perform(client: kube_client.Client, options: Mapping[str, Any]) -> dict[str, Any]:
    name, state = options["name"], options["state"]
    node, selection = Node(client, name), Selection(**options["pods"])
    if state == "read":
        return upgrade_nodes.survey(client, selection)
    if state == "cordoned":
        return {"changed": node.cordon(options["resumed"]), "workloads": node.workloads(selection)}
    if state == "uncordoned":
        return {"changed": node.uncordon(), "cordoned": node.is_cordoned()}
    waits: dict[str, tuple[Callable[[], list[str]], str]] = {
        "drained": (
            lambda: node.evict(selection, options["evict_bare_pods"], options["delete_emptydir_data"]),
            "still has pods that must leave",
        ),
        "ready": (node.unready, "is not back"),
        "recovered": (
            lambda: node.lacking(options["workloads"], options["cordoned"]),
            "is back, but its workloads are not",
        ),
    }
    obstacles, failure = waits[state]
    changed = state == "drained" and bool(node.pods(selection))
    left = upgrade_nodes.wait(obstacles, options["timeout"], lambda text: Display().display(plain(f"{name}: {text}")))
    if left:
        raise UpgradeError(f"After {options['timeout']} s, the node {name} {failure}: {'; '.join(left)}.")
    return {"changed": changed}
