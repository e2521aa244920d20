"""Runs on the controller, so that no host needs the cluster's credentials."""

from __future__ import annotations

from ..module_utils._uninstall.shares import GO_ON
from ..plugin_utils._common.action import OnController, Result, failed
from ..plugin_utils._kube import client as kube_client
from ..plugin_utils._uninstall import api as uninstall_api
from ..plugin_utils._uninstall.cluster import Scope


class ActionModule(OnController):
    errors = (ImportError,)

    def perform(self, options: Result) -> Result:
        scope, problems = Scope(options["hosts"], options["whole"], options["namespace"]), []
        try:
            with kube_client.connected(options["kubeconfig"], "gpuslice-uninstall") as client:
                cluster = uninstall_api.Cluster(client, scope, self._task.check_mode, options["timeout"])
                if options["step"] != "check":
                    getattr(cluster, options["step"])()
                if options["step"] != "give_back":
                    problems = cluster.problems(options["aliases"])
        except kube_client.ApiError as error:
            gone = "If the cluster is gone, empty the group kube_control_plane."
            return failed(f"{error}. {kube_client.OTHER_URL} {gone}")
        result = {"changed": bool(cluster.changes), "changes": cluster.changes, "notes": cluster.notes}
        diff = {"diff": {"prepared": "\n".join(cluster.changes)}} if self._task.diff and cluster.changes else {}
        late = failed([*problems, GO_ON]) if problems and options["step"] == "withdraw" else {}
        return {**result, **diff, **late, "problems": problems}
