"""Ansible's reboot, right after a look at the GPUs."""

from __future__ import annotations

from ..plugin_utils._common.action import Action, Result

# Servers with many GPUs take this long to test their hardware.
REBOOT_SECONDS = 1800
# sshd answers before the engines and our daemon do. A unit that never finishes starting must not fail the host.
BOOTED = "for i in $(seq 300); do systemctl is-system-running | grep -qE '^(init|starting)' || break; sleep 1; done"


class ActionModule(Action):
    def perform(self, options: Result) -> Result:
        look = self.call(options)
        self._remove_tmp_path(self._connection._shell.tmpdir)
        if look.get("failed") or look["changed"]:
            return look
        task = self._task.copy()
        message = f"gpuslice reboots this host, because {options['reason']}."
        task.args = {"msg": message, "reboot_timeout": REBOOT_SECONDS, "test_command": BOOTED}
        reboot = self._shared_loader_obj.action_loader.get(
            "ansible.builtin.reboot",
            task=task,
            connection=self._connection,
            play_context=self._play_context,
            loader=self._loader,
            templar=self._templar,
            shared_loader_obj=self._shared_loader_obj,
        )
        return dict(reboot.run(task_vars=self.variables))
