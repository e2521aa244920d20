"""Decide on the controller what the role registry has to do."""

from __future__ import annotations

from ..plugin_utils._common.action import OnController, Result, failed
from ..plugin_utils._registry import certificates as registry_certificates
from ..plugin_utils._registry.secrets import Store
from ..plugin_utils._registry.site import Site


class ActionModule(OnController):
    errors = (ValueError, OSError)

    def perform(self, options: Result) -> Result:
        site = Site(self.variables, self._templar.template)
        if self.variables.get("inventory_hostname") != site.host:
            return failed(f"The site's registry is on {site.host}. Put this host in the group registry instead.")
        if site.problems:
            return failed(site.problems)
        settings = site.settings
        due = registry_certificates.due(settings) if site.plan.ours and site.plan.tls else []
        if due and not self._task.check_mode:
            Store(settings.secrets_folder).prepare()
        return {
            "changed": bool(due),
            "ours": site.plan.ours,
            "tls": site.plan.tls,
            "passwords": site.plan.passwords,
            "push_port": settings.push_port,
            "packages": site.packages,
            "binary": settings.binary,
            "due": due,
            "folder": settings.secrets_folder,
            "alternative_name": registry_certificates.alternative_name(settings.name),
            "ca_days": registry_certificates.CA_DAYS,
        }
