"""Mocks of systemd and the two daemons, and the modules' entry points without Ansible around them."""

import json
import subprocess
import tomllib

from ansible_collections.gpuslice.cluster.plugins.module_utils._engines import containerd_apply, service
from ansible_collections.gpuslice.cluster.plugins.module_utils._engines import registry as engine_registry
from ansible_collections.gpuslice.cluster.plugins.module_utils._host.machine import Output
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._engines import containerd_config

CA = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
TLS = {"address": "r:5000", "scheme": "https", "ca": CA, "username": "pull", "password": 'pa"ss:\\wörd'}
PLAIN = {"address": "r:5000", "scheme": "http"}
SHIM = {"binary": "/bin/sh"}


def run_containerd(module, **options):
    """The calls of the module, and the action plugin's work between them."""
    options = {
        **dict.fromkeys(("only_file", "binary", "registry")),
        "restart": "safe",
        "state": "present",
        **options,
    }
    found = containerd_config.read(
        lambda imports: json.loads(json.dumps(containerd_apply.read(module, {**options, "imports": imports})))
    )
    options["imports"] = found["imports"]
    edit = json.loads(json.dumps(containerd_config.answer(found, options)))
    return containerd_apply.write(module, options, engine_registry.read(options["registry"]), edit)


def tree(folder):
    """Every file with its bytes and mode, and every folder."""
    return {path: (path.is_file() and path.read_bytes(), path.lstat().st_mode) for path in folder.rglob("*")}


class Files:
    """An AnsibleModule on a host with no systemd."""

    check_mode = False
    _diff = True

    def __init__(self):
        self.warnings = []

    def warn(self, text):
        self.warnings.append(text)


class Units(dict):
    """Each mock answers for its own unit alone. Another's arguments would lead to this machine's own files."""

    def run(self, command, *words, **_):
        if words == ("--version",):
            return Output(0, "Docker version 28.5.2")
        return self[words[-1]].systemctl(words[0]) if command == "systemctl" and words[-1] in self else Output(1, "")


class Systemd(Files):
    """An AnsibleModule on a host with one unit, whose daemon reads `path`."""

    def __init__(self, path, flag):
        self.path, self.command, self.properties = path, f"/bin/daemon {flag} {path} $OPTIONS", "KillMode=process"
        self.warnings, self.actions, self.process, self.loaded = [], [], None, ""
        self.deaf, self.fatal, self.containers, self.swarm = False, "\0", 1, "inactive"
        if not isinstance(service.MACHINE, Units):
            service.MACHINE = Units()  # until the end of the test
        service.MACHINE[{"--config-file": "docker.service", "--config": "containerd.service"}[flag]] = self

    def start(self):
        self.stop()
        self.process = subprocess.Popen(["sleep", "600"])
        self.loaded = self.path.read_text() if self.path.exists() else ""

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def systemctl(self, action):
        if action == "show":
            start = f"ExecStart={{ path=/bin/daemon ; argv[]={self.command} ; ignore_errors=no }}"
            return Output(0, f"LoadState=loaded\nMainPID={self.process.pid}\n{start}\n{self.properties}", "")
        if action != "reset-failed":
            self.actions.append(action)
        if action == "reload" and not self.deaf:
            # dockerd keeps the value of a key that is gone.
            self.loaded = json.dumps({**json.loads(self.loaded or "{}"), **json.loads(self.path.read_text())})
        if action == "restart":
            if self.path.exists() and self.fatal in self.path.read_text():
                return Output(1, "", "bad key")
            before = self.loaded
            self.start()
            self.loaded = before if self.deaf else self.loaded
            if not all('"live-restore": true' in text for text in (before, self.loaded)):
                self.containers = 0
        return Output(0, "", "")

    def docker_info(self, _):
        live = json.loads(self.loaded or "{}")
        return {
            "DefaultRuntime": live.get("default-runtime", "runc"),
            "Runtimes": live.get("runtimes", {}),
            "LiveRestoreEnabled": live.get("live-restore", False),
            "RegistryConfig": {
                "IndexConfigs": {name: {"Secure": False} for name in live.get("insecure-registries", ())}
            },
            "ContainersRunning": self.containers,
            "Swarm": {"LocalNodeState": self.swarm},
        }

    def cri_config(self, _):
        cri = tomllib.loads(self.loaded).get("plugins", {}).get("io.containerd.grpc.v1.cri", {})
        engine = cri.get("containerd", {})
        return {
            "containerd": {
                "defaultRuntimeName": engine.get("default_runtime_name"),
                "runtimes": engine.get("runtimes"),
            },
            "registry": {"configPath": cri.get("registry", {}).get("config_path")},
        }
