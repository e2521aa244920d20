"""Give containerd's CRI a runtime. The action plugin of the same name edits the text between two calls of this."""

from __future__ import annotations

DOCUMENTATION = """
module: containerd_runtime
short_description: Add a runtime and a registry to containerd's config.toml and put them in force
description:
  - Edits config.toml of version 1 to 4 and keeps every other key and comment. A file that can't be parsed is never
    overwritten. A missing or empty one becomes version 2.
  - Where a file that config.toml imports has CRI's table, the last such file is edited, since it is the one that wins.
  - The runtime inherits the settings of C(runc). C(SystemdCgroup) is on if C(runc) or the default runtime has it on.
  - containerd has no reload. The module restarts it, which leaves containers running, asks CRI what is in force, and
    restores the old files if that is not as wanted. A stopped containerd is started if its unit is enabled.
  - O(registry) gets a hosts.toml under C(config_path). Where the file has the older C(mirrors), which rule that out,
    the file itself gets the login, and mode 0600.
extends_documentation_fragment: gpuslice.cluster.engines
options:
  only_file:
    description: Edit this file in place of the engine's, and ask neither systemd nor the engine anything.
    type: path
  binary:
    description:
      - The path of gpuslice-runtime or of NVIDIA's runtime. Leave it out to set only the registry.
      - It becomes the runtime C(nvidia), and replaces the other of the two in every runtime.
      - The default runtime is C(gpuslice) with the first, and C(nvidia) with the second.
    type: str
  restart:
    description:
      - When containerd may be restarted. V(safe) is when that stops no container.
      - Where a restart is needed and not allowed, the module fails and leaves config.toml as it is.
    type: str
    choices: [safe, always, never]
    default: safe
  imports:
    description: Set by the action plugin, never in a task.
    type: list
    elements: str
    default: []
  edit:
    description: Set by the action plugin, never in a task.
    type: str
requirements:
  - tomlkit, on the controller
author: The gpuslice maintainers (!UNKNOWN)
"""

EXAMPLES = """
- name: Pods start through gpuslice-runtime
  gpuslice.cluster.containerd_runtime:
    binary: /usr/bin/gpuslice-runtime
"""

import json

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._engines import containerd_apply
from ..module_utils._engines import registry as engine_registry
from ..module_utils._engines.service import EngineError
from ..module_utils._host import leftovers


def main() -> None:
    leftovers.remove_own_file()
    module = AnsibleModule(
        argument_spec={
            "only_file": {"type": "path"},
            "binary": {"type": "str"},
            "restart": {"type": "str", "choices": ["safe", "always", "never"], "default": "safe"},
            "registry": engine_registry.OPTION,
            "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
            "imports": {"type": "list", "elements": "str", "default": []},
            # JSON with whole files, which are too long for the host's journal.
            "edit": {"type": "str", "no_log": True},
        },
        supports_check_mode=True,
    )
    options = module.params
    try:
        registry = engine_registry.read(options["registry"] if options["state"] == "present" else None)
        if options["edit"]:
            module.exit_json(**containerd_apply.write(module, options, registry, json.loads(options["edit"])))
        module.exit_json(options=options, **containerd_apply.read(module, options))
    except (EngineError, OSError) as error:
        module.fail_json(msg=str(error))


if __name__ == "__main__":
    main()
