"""The base of our action plugins. Each has a module of its name, which holds its documentation."""

from __future__ import annotations

import importlib
from typing import Any, ClassVar, Mapping

import yaml
from ansible.plugins.action import ActionBase

from gpuslice.native import BuildError
from gpuslice.request import Refusal

Result = dict[str, Any]
Options = Mapping[str, Any]


class Action(ActionBase):
    # Their text is for the operator, and becomes the task's message.
    errors: tuple[type[Exception], ...] = ()
    # Of its options, and the rules between them. Without one, the module checks them on the host.
    specification: ClassVar[Options | None] = None
    rules: ClassVar[Options] = {}

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        self.variables = task_vars or {}
        expected: tuple[type[Exception], ...] = (Refusal, BuildError, *self.errors)
        try:
            return self.perform(self.options())
        except expected as error:
            return failed(str(error))

    def perform(self, options: Result) -> Result:
        raise NotImplementedError

    def options(self) -> Result:
        if self.specification is None:
            return dict(self._task.args)
        return dict(self.validate_argument_spec(self.specification, **self.rules)[1])

    def call(self, arguments: Options, module: str = "") -> Result:
        """Runs the module on the host."""
        name = module or type(self).__module__.rpartition(".")[2]
        return dict(self._execute_module(f"gpuslice.cluster.{name}", dict(arguments), task_vars=self.variables))

    def send(self, file: str, name: str) -> str:
        """Its path on the host, in a folder that Ansible removes after the task."""
        folder = self._connection._shell.tmpdir or self._make_tmp_path()
        path: str = self._transfer_file(file, self._connection._shell.join_path(folder, name))
        self._fixup_perms2((folder, path), execute=False)
        return path


class OnController(Action):
    """One that contacts no host. Its documentation is the specification of its options."""

    _requires_connection = False

    def __init_subclass__(cls) -> None:
        module = importlib.import_module(cls.__module__.replace(".action.", ".modules."))
        documentation = yaml.load(module.DOCUMENTATION, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        cls.specification = documentation.get("options", {})


def failed(causes: str | list[str]) -> Result:
    return {"failed": True, "msg": causes}
