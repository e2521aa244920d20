"""Check a bundle on the controller."""

from __future__ import annotations

from typing import Any, ClassVar, Mapping

from ..module_utils._bundle.archive import opened
from ..module_utils._bundle.manifest import BundleError, Manifest
from ..module_utils._host.snapshot import Host
from ..plugin_utils._bundle import fit as plan_airgap
from ..plugin_utils._bundle import use as bundle_use
from ..plugin_utils._common.action import OnController, Result
from ..plugin_utils._driver.choices import VARIABLES
from ..plugin_utils._inventory import inventory
from ..plugin_utils._payload import payload
from ..plugin_utils._registry import entries as registry_entries
from ..plugin_utils._registry.settings import endpoint_of


class ActionModule(OnController):
    errors = (BundleError, ValueError)
    rules: ClassVar = {"required_by": {"host": "port"}}

    def perform(self, options: Result) -> Result:
        path, host = bundle_use.locate(options["bundle"]), options["host"]
        manifest = bundle_use.checked(path, options["id"] or "")
        result: Result = {"changed": False, "id": manifest.id, "path": str(path)}
        if host:
            target = _fit(manifest, host, self._driver(host), self.variables)
            with opened(path) as archive:
                url = _url(self.variables, options["port"])
                result["repositories"] = plan_airgap.repositories(target, url, archive.read)
        return result

    def _driver(self, host: Host) -> str:
        names = (*VARIABLES.values(), "gpuslice_platform")
        chosen = {name: self._templar.template(self.variables[name]) for name in names if name in self.variables}
        return bundle_use.variant(host, chosen) if "gpu" in self.variables["group_names"] else ""


def _fit(manifest: Manifest, host: Host, driver: str, variables: Mapping[str, Any]) -> plan_airgap.Target:
    groups = variables["groups"]
    server = inventory.registry_host(groups)
    serves, gpu = variables["inventory_hostname"] == server, "gpu" in variables["group_names"]
    has_driver = host.get("driver", {}).get("works")
    try:
        target = plan_airgap.target(manifest, host, gpu and not has_driver, "python" not in host, driver)
    except BundleError:
        if gpu or serves or "python" not in host:
            raise
        target = {"repositories": []}  # a control plane alone installs no package
    settings = variables["hostvars"][server]
    entries = registry_entries.parse(settings.get("registry_images"))
    problems = plan_airgap.image_problems(
        manifest,
        settings.get("gpuslice_base_image") or payload.DEFAULT_BASE_IMAGE,
        [entry.source for entry in entries if entry.source],
        host["architecture"] if gpu else "",
    )
    local = [entry for entry in entries if entry.is_local]
    absent = [(entry.archive, entry.name) for entry in local if not registry_entries.locate(entry, variables)]
    problems += plan_airgap.archive_problems(manifest, [entry.archive for entry in local], absent)
    if gpu and groups.get("kube_control_plane"):
        problems += plan_airgap.scheduler_problems(manifest)
    if "python" in host:
        problems += plan_airgap.disk_problems(host, gpu, serves)
    if problems:
        raise BundleError(" ".join(problems))
    return target


def _url(variables: Mapping[str, Any], port: int) -> str:
    server = inventory.registry_host(variables["groups"])
    if not inventory.is_port(port):
        raise BundleError(f"airgap_port is {port}. Set it to {inventory.PORT_FORM}.")
    if variables["inventory_hostname"] == server:
        return f"http://127.0.0.1:{port}"
    address = endpoint_of(server, variables["hostvars"][server])
    return f"http://{address.rpartition(':')[0]}:{port}"
