"""Makes and prints the plan."""

from __future__ import annotations

from dataclasses import asdict

from ..plugin_utils._common.action import OnController, Result, failed
from ..plugin_utils._common.words import plain
from ..plugin_utils._kube import nodes as kube_nodes
from ..plugin_utils._upgrade import plan as upgrade_plan
from ..plugin_utils._upgrade.plan import Entry
from ..plugin_utils._upgrade.turn import Turn


class ActionModule(OnController):
    def perform(self, options: Result) -> Result:
        hosts, cluster = options.pop("hosts"), options.pop("cluster")
        hostvars, planes = self.variables["hostvars"], self.variables["groups"].get("kube_control_plane", [])
        nodes = {node["metadata"]["name"]: node for node in cluster.get("nodes", ())}
        entries, directory = {}, kube_nodes.Directory(list(nodes.values()))
        with_data = set(cluster.get("pods_with_data", ()))
        for host in hosts:
            name = directory.find(host, hostvars[host]) if nodes else None
            found = dict(hostvars[host]["_upgrade_entry"])
            found.update(turn=Turn(**found["turn"]), node=nodes.get(name), pods=cluster.get("pods", {}).get(name, {}))
            entries[host] = Entry(**found, in_control_plane=host in planes, pods_with_data=with_data)
        plan = upgrade_plan.plan(entries, list(nodes.values()), len(planes), **options)
        # A callback would quote or fold the lines.
        shown = (" " * (len(line) - len(line.lstrip())) + plain(line) for line in plan.lines)
        self._display.display("\n".join(["", *shown, ""]))
        if plan.problems:
            return failed(plan.problems)
        return {"changed": False, "plan": asdict(plan)}
