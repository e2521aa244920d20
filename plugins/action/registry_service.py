"""Gives the module registry_service its secrets, which so never pass through a task's arguments."""

from __future__ import annotations

from ..plugin_utils._common.action import Action, Result, failed
from ..plugin_utils._registry import certificates as registry_certificates
from ..plugin_utils._registry import plan as registry_plan
from ..plugin_utils._registry.secrets import CERTIFICATE, KEY, PULL, PUSH, Store
from ..plugin_utils._registry.site import Site

# Stands for a secret that check mode does not make.
_NOT_MADE = "(to be made)"


class ActionModule(Action):
    errors = (ValueError, OSError)

    def perform(self, options: Result) -> Result:
        site = Site(self.variables, self._templar.template)
        if site.plan.problems:
            return failed(site.plan.problems)
        result = self.call({**options, **self._secrets(site)}) if site.plan.ours else {}
        if not (result.get("failed") or self._task.check_mode or site.settings.external):
            site.remember()
        for warning in registry_certificates.warnings(site.settings):
            self._display.warning(warning)
        result.pop("invocation", None)
        return result

    def _secrets(self, site: Site) -> Result:
        settings, store = site.settings, Store(site.settings.secrets_folder)
        used = registry_plan.secrets_in_use(settings, site.plan)
        for name in (PULL, PUSH):
            if used.get(name) is False and not self._task.check_mode:
                store.prepare()
                store.make_password(name)
        fingerprints = {name: registry_plan.GIVEN if given else store.fingerprint(name) for name, given in used.items()}
        arguments: Result = {"fingerprints": fingerprints}
        if site.plan.tls:
            # Clients that trust only the root need the operator's intermediate CA beside our certificate.
            chain = store.text(CERTIFICATE) + settings.ca_certificate
            arguments["certificate"] = (settings.certificate or chain or _NOT_MADE).strip() + "\n"
            arguments["key"] = (settings.key or store.text(KEY) or _NOT_MADE).strip() + "\n"
        if site.plan.passwords:
            arguments["pull_username"], arguments["push_username"] = settings.pull_username, settings.push_username
            arguments["pull_password"] = registry_plan.password(settings, True, PULL) or _NOT_MADE
            arguments["push_password"] = registry_plan.password(settings, True, PUSH) or _NOT_MADE
        return arguments
