"""Starts a role."""

from __future__ import annotations

from typing import ClassVar

from ansible.errors import AnsibleError
from ansible.module_utils.common.validation import check_type_bool

from ..module_utils._host.snapshot import Host
from ..plugin_utils._common.action import Result, failed
from ..plugin_utils._host.presence import RUN
from ..plugin_utils._inventory import inventory
from ..plugin_utils._preflight import needs as plan_needs
from ..plugin_utils._registry import membership
from ..plugin_utils._registry.site import Site
from . import host_state

BEGUN = "_gpuslice_begun"


class ActionModule(host_state.ActionModule):
    specification: ClassVar = {"role": {"required": True}}

    def perform(self, options: Result) -> Result:
        variables, role = self.variables, options["role"]
        known = variables.get("ansible_facts", {})
        host, result = variables.get("gpuslice_host"), {}
        if host is None or known.get("gpuslice_host", {"run": RUN}).get("run") != RUN:
            result = super().perform({})
            if result.get("failed"):
                return result
            host = result["ansible_facts"]["gpuslice_host"]

        earlier = list(known.get(BEGUN, {}).get(RUN, []))
        setting = plan_needs.Setting(
            variables["inventory_hostname"],
            variables["group_names"],
            inventory.registry_host(variables["groups"]),
            self._variable("gpuslice_device_plugin", "auto"),
            earlier,
        )
        problems = plan_needs.problems(role, host, setting)
        if not (problems or earlier) and role != "notebook" and "site" in host:
            problems = self._of_another_site(host)
        if problems:
            return failed(problems)
        return {**result, "ansible_facts": {**result.get("ansible_facts", {}), BEGUN: {RUN: [*earlier, role]}}}

    def _of_another_site(self, host: Host) -> list[str]:
        try:
            if check_type_bool(self._variable("gpuslice_take_over_hosts", False)):
                return []
            site = Site(self.variables, self._templar.template)
            return membership.problems(self.variables["inventory_hostname"], host["site"], site)
        except (ValueError, TypeError, AnsibleError):  # a bad setting, which preflight reports
            return []
