"""Start one sandbox in a real containerd, and print what happened. Runs as root, in namespaces of its own.

Arguments: the folder with containerd, runc and pause.tar; config.toml; the runtime shim; a pod's handlers.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from ansible_collections.gpuslice.cluster.plugins.module_utils._engines import api, containerd_apply, service, state
from ansible_collections.gpuslice.cluster.plugins.module_utils._host.machine import Machine

# Notes who called it. There is no systemd here, and the machine may forbid a lower OOM score.
RUNC = """#!/bin/sh
case " $* " in *" create "*)
    echo "${GPUSLICE_RUNTIME_PASSED_TO:+shim} $*" >> /run/creations
    sed -i -E 's/"oomScoreAdj":-[0-9]+/"oomScoreAdj":0/; s/"cgroupsPath":"[^"]*"/"cgroupsPath":""/' config.json
esac
for word; do shift; [ "$word" = --systemd-cgroup ] || set -- "$@" "$word"; done
exec PROGRAMS/usr/sbin/runc "$@"
"""


def field(number, *parts):
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    assert len(content) < 128
    return bytes([number << 3 | 2, len(content)]) + content


def call(method, request):
    return api._grpc(os.environ["CONTAINERD_ADDRESS"], f"/runtime.v1.RuntimeService/{method}", request)


def start_sandbox(handler):
    name = f"pod-{handler}"
    on_the_hosts_network = field(8, field(2, field(1, b"\x08\x02")))
    config = field(1, field(1, field(1, name), field(2, name), field(3, "tests")), on_the_hosts_network)
    sandbox = call("RunPodSandbox", config + field(2, handler))
    tasks = subprocess.check_output(["ctr", "-n", "k8s.io", "tasks", "list"], text=True)
    call("StopPodSandbox", sandbox)
    call("RemovePodSandbox", sandbox)
    if not sandbox or "RUNNING" not in tasks:
        return None
    creation = Path("/run/creations").read_text().splitlines()[-1]
    return {"shim": creation.startswith("shim"), "systemd": "--systemd-cgroup" in creation}


def main(programs, config, shim, *handlers):
    for folder in "/run", "/opt", "/etc":
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)
    for name in "hosts", "resolv.conf":
        Path("/etc", name).touch()
    Path("/run/runc").write_text(RUNC.replace("PROGRAMS", programs))
    Path("/run/runc").chmod(0o755)
    os.environ["PATH"] = f"/run:{programs}/usr/bin:/usr/sbin:/usr/bin"
    wrapper = ["sh", "-c", '"$@"; exit', "sh"] if "grpc.address" in Path(config).read_text() else []
    daemon = subprocess.Popen([*wrapper, "containerd", "--config", config, "--root", "/run/root"], stdout=sys.stderr)

    def listening():
        return state.listening_socket(Machine(), str(daemon.pid))

    service.wait_for(lambda: ["CRI"] * (daemon.poll() is None and not state.live_cri(listening())), 60)
    socket = os.environ["CONTAINERD_ADDRESS"] = listening()
    ctr = ["ctr", "-n", "k8s.io", "images"]
    subprocess.run([*ctr, "import", f"{programs}/pause.tar"], stdout=sys.stderr, check=True)
    defaults = [f"registry.k8s.io/pause:{version}" for version in ("3.6", "3.8", "3.9", "3.10", "3.10.1")]
    subprocess.run([*ctr, "tag", "localhost/lab/pause:latest", *defaults], stdout=sys.stderr, check=True)

    def unknown():  # CRI learns of an image from an event, and would pull it before that
        listed = api._grpc(socket, "/runtime.v1.ImageService/ListImages", b"")
        return [name for name in defaults if name.encode() not in listed]

    service.wait_for(unknown, 10)
    unmet = containerd_apply.unmet(shim, state.live_cri(socket))
    print(json.dumps({"unmet": unmet, "sandboxes": list(map(start_sandbox, handlers))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
