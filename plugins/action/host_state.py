"""Runs the module host_state. Only where that cannot start is the host's Python looked into."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.module_utils.common.validation import check_type_bool, check_type_list
from ansible.plugins import action

from ..module_utils._bundle.manifest import BundleError
from ..module_utils._host.snapshot import System
from ..plugin_utils._bundle import use as bundle_use
from ..plugin_utils._common.action import Action, Result, failed
from ..plugin_utils._host import facts, presence
from ..plugin_utils._host import python as host_python
from ..plugin_utils._host.facts import describe
from ..plugin_utils._host.presence import RUN
from ..plugin_utils._host.python import Probed, PythonError
from ..plugin_utils._registry import site as registry_site

# Names and addresses can hide that a host is the controller, or carries the controller's container. This cannot.
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
DISCOVERED = "discovered_interpreter_python"


class ActionModule(Action):
    def perform(self, options: Result) -> Result:
        self._given = options
        self._found: dict[str, str] = {}
        # From ansible-core 2.21 an action can set a variable, which no setting for facts hides or warns of.
        layers = getattr(action, "VariableLayer", None)
        if not (layers or constants.INJECT_FACTS_AS_VARS):
            return failed("The roles need inject_facts_as_vars = true, or ansible-core 2.21 or later.")
        known = self.variables.get("gpuslice_host") or {}
        was_locked = known.get("run") == RUN and known["locked"]
        self._claim = None if self._task.check_mode else presence.claim(None if was_locked else self._start_shell())
        state = self._read()
        if state.get("failed"):
            state = state if state.pop("busy", False) else self._with_another_python(state)
        elif self._claim and was_locked and not state["ansible_facts"]["gpuslice_host"]["locked"]:
            self._claim = presence.claim(self._start_shell())  # the host has been rebooted
            state = self._read()
        if layers and not state.get("failed"):
            snapshot = {"gpuslice_host": state["ansible_facts"]["gpuslice_host"]}
            self.register_host_variables(snapshot, layers.EPHEMERAL_FACT)
        return state

    def _start_shell(self) -> int | None:
        shell, known = presence.start(self._connection, self._pythons()), self.variables.get("ansible_facts", {})
        if shell.python and DISCOVERED not in known and not self._task.delegate_to:
            self._found = {DISCOVERED: shell.python}
            self.variables = {**self.variables, "ansible_facts": {**known, **self._found}}
        return shell.pid

    def _pythons(self) -> list[str]:
        """Those that discovery tries. The path goes into the release's name, which must be the same in each run."""
        return list(constants.config.get_config_value("INTERPRETER_PYTHON_FALLBACK", variables=self.variables))

    def _read(self) -> dict[str, Any]:
        boot_id = BOOT_ID.read_text().strip() if BOOT_ID.exists() else "not Linux"
        arguments = {"controller_boot_id": boot_id, **self._given}
        arguments.pop("install_python", None)
        arguments |= {"claim": self._claim, **registry_site.what_to_probe(self.variables, self._templar.template)}
        before = time.time()
        state = self.call(arguments, "host_state")
        if host := state.get("ansible_facts", {}).get("gpuslice_host"):
            # The clock was read at some moment of the call, so only what lies outside the call counts.
            clock = host.pop("clock")
            host["run"] = RUN
            state["ansible_facts"].update(self._found)
            host["clock_skew"] = round(clock - min(max(clock, before), time.time()))
        return state

    def _with_another_python(self, failure: dict[str, Any]) -> dict[str, Any]:
        probed = self._probe()
        if probed is None:
            return failure
        changed = not probed.python
        try:
            if not probed.python:
                probed = self._install(probed)
            if (link := host_python.link_command(probed)) and not self._task.check_mode:
                changed = self._low_level_execute_command(link)["rc"] == 0 or changed
                probed = self._probe() or probed
        except (PythonError, BundleError, ValueError, TypeError) as error:
            return {**failed(str(error)), "system": probed.system}
        self.variables = {**self.variables, "ansible_python_interpreter": probed.python}
        state = self._read()
        if not state.get("failed"):
            state["ansible_facts"][DISCOVERED] = probed.python
            state["ansible_facts"]["gpuslice_host"]["python_replaced"] = True
        return {**state, "changed": changed}

    def _probe(self) -> Probed | None:
        command = host_python.probe_command([self._variable("ansible_python_interpreter", ""), *self._pythons()])
        return host_python.parse_probe(self._low_level_execute_command(command, sudoable=False)["stdout"])

    def _install(self, probed: Probed) -> Probed:
        system = probed.system
        lacks = f"The host ({describe(system)}) has no Python {host_python.MINIMUM} or later"
        if not check_type_bool(self._given.get("install_python", self._variable("gpuslice_install_python", True))):
            raise PythonError(f"{lacks}. Install one, or set gpuslice_install_python to true.")
        platform = facts.platform(system, self._variable("gpuslice_platform", {}))
        files = self._files(system)
        names = [path.name for path in files] or platform["python_packages"]
        by_hand = "Or name a relocatable Python's .tar.gz, or packages, in gpuslice_python_files."
        if host_python.MINIMUM != "3.8":
            by_hand += " ansible-core 2.19 also works with 3.8."
        if not files and (not names or self._variable("gpuslice_bundle", "")):
            raise PythonError(f"{lacks}, and no package of one is at hand. Install one. {by_hand}")
        wanted = ", ".join(names) if len(names) < 5 else f"{len(names)} packages"
        if self._task.check_mode:
            raise PythonError(
                f"{lacks}, so check mode can see no further. A real run installs {wanted}; "
                "with --tags preflight it changes nothing else."
            )
        family = system["distribution"]["family"]
        sent = [self.send(str(path), path.name) for path in files]
        command = host_python.files_command(sent) if files else host_python.install_command(family, names)
        # With the task's environment, which may name a proxy.
        done = self._low_level_execute_command(f"{self._compute_environment_string()} {command}")
        after = self._probe()
        if after and after.python:
            return after
        said = " ".join(f"{done['stdout']} {done['stderr']}".split())[-600:]
        fix = "" if files else f"{platform['python_hint'] or 'Fix its package sources.'} {by_hand} "
        raise PythonError(f"{lacks}, and installing {wanted} gave it none. {fix}The host said: {said}")

    def _files(self, system: System) -> list[Path]:
        named = [Path(name).expanduser() for name in check_type_list(self._variable("gpuslice_python_files", []))]
        files = host_python.choose_files(named, system)
        if files or not self._variable("gpuslice_bundle", ""):
            return files
        variables = {name: self._variable(name, {}) for name in ("gpuslice_bundle", "_airgap_host")}
        return bundle_use.python_files(variables, system)

    def _variable(self, name: str, default: Any) -> Any:
        value = self._templar.template(self.variables.get(name))
        return default if value in (None, "") else value
