"""Write what makes one host differ from the shared layers: its name, keys, units and cards."""

import os
from pathlib import Path
from string import Template

from lab import access, hardware, images, repository, sim
from lab.layout import HOSTS_FILE, MIRROR, SOURCE, host_folder
from lab.parts import Parts
from lab.scenario import Host, Scenario
from lab.shell import link, write

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
POD_RUNTIMES = {
    "containerd": {"engine": "containerd", "load": "ctr --namespace k8s.io images import", "runtime_flags": ""},
    "docker": {
        "engine": "docker",
        "load": "docker load --input",
        "runtime_flags": "--container-runtime=docker --network-plugin=cni --cni-bin-dir=/usr/lib/cni "
        "--feature-gates=LocalStorageCapacityIsolation=false "
        f"--pod-infra-container-image=localhost/{images.PAUSE}",
    },
}
RUNC_WITH_SYSTEMD = """
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"

    [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
      SystemdCgroup = true
"""

# These would take apt's lock, or an emulated processor, in the middle of a test.
MASKED = (
    *("apt-daily.timer", "apt-daily-upgrade.timer", "e2scrub_all.timer", "fstrim.timer", "e2scrub_reap.service"),
    *("console-getty.service", "getty.target", "modprobe@.service"),
    *("systemd-binfmt.service", "proc-sys-fs-binfmt_misc.automount"),
    *("ldconfig.service", "systemd-journal-catalog-update.service", "systemd-hwdb-update.service"),
)
# These would act on the machine's kernel or disks.
MASKED_IN_NAMESPACES = (
    *("systemd-sysctl.service", "systemd-modules-load.service", "systemd-remount-fs.service"),
    *("sys-kernel-config.mount", "sys-kernel-debug.mount", "sys-kernel-tracing.mount", "dev-hugepages.mount"),
    *("sys-fs-fuse-connections.mount", "systemd-journald-audit.socket"),
)


def upper(host: Host) -> Path:
    return host_folder(host.name) / "upper"


def prepare(host: Host, lab: Scenario, parts: Parts) -> None:
    root = upper(host)
    for name in ("upper/usr/lib/lab/pci", "work", "root"):
        (host_folder(host.name) / name).mkdir(parents=True)
    _write_files(host, lab)
    write(root / "etc/hosts", HOSTS_FILE.read_text())
    access.admit(root)
    if vendor := {"debian": "Debian", "ubuntu": "Ubuntu"}.get(host.system.family):
        keyring = f"usr/share/keyrings/{vendor.lower()}-archive-keyring.gpg"
        write(root / keyring, (repository.key(vendor) / "public.gpg").read_bytes())
        link(root / "etc/apt/trusted.gpg.d/lab.gpg", f"/{keyring}")
    if host.system.release:
        write(root / "usr/lib/os-release", host.system.os_release)
    if parts.uname and (release := parts.kernels.get(host.system)):
        _name_kernel(host, release, parts.uname)
    for unit in MASKED + (() if host.system.qemu else MASKED_IN_NAMESPACES):
        link(root / "etc/systemd/system" / unit, "/dev/null")
    write(root / "usr/lib/lab/driver", (SOURCE / "guest/driver.py").read_bytes(), 0o755)
    if host.system.qemu:
        write(root / "usr/lib/lab/network", "\n".join(lab.network(host)) + "\n")
    else:
        write(root / "usr/bin/kmod", (SOURCE / "guest/kmod.py").read_bytes(), 0o755)
        for name in ("modprobe", "rmmod", "modinfo", "lsmod", "depmod"):
            link(root / "usr/sbin" / name, "/usr/bin/kmod")
    if parts.kubernetes and host.node:
        write(root / "usr/lib/lab/pause.tar", images.pause(parts.kubernetes / "usr/bin/catatonit"))
    if lab.pod_runtime == "docker":
        write(root / "usr/local/sbin/runc", (SOURCE / "guest/runc.sh").read_bytes(), 0o755)
    if host.cards:
        write(root / "usr/bin/simgpu", (sim.build(host.system.port.machine) / "simgpu").read_bytes(), 0o755)
        hardware.insert(host, host.cards, root)


def _write_files(host: Host, lab: Scenario) -> None:
    leads = host == lab.control_plane
    taint = f"{CONTROL_PLANE}:NoSchedule" if leads and not host.cards else ""
    values = {
        "name": host.name,
        "address": host.address,
        "pod_network": host.pod_network,
        # Pods that can run elsewhere would only slow an emulated node down.
        "taints": "emulated:PreferNoSchedule" if host.system.qemu else taint,
        "kubelet_root": lab.kubelet_root,
        **POD_RUNTIMES[lab.pod_runtime],
        "cgroup_driver": "systemd" if host.system.qemu else "cgroupfs",
        "runc": RUNC_WITH_SYSTEMD if host.system.qemu else "",
        "shared_kernel": str(not host.system.qemu).lower(),
        "selinux": str(host.system.selinux).lower(),
        "arch": host.system.port.debian,
        "mirror": MIRROR,
        "archive": host.system.port.name("debian"),
        "suite": host.system.suite,
    }
    kinds = {
        "all": True,
        host.system.family: True,
        "power9": host.power9,
        "vm" if host.system.qemu else "namespaces": True,
        "selinux": host.system.selinux,
        "node": host in lab.nodes,
        "control-plane": leads,
    }
    for kind, applies in kinds.items():
        folder = SOURCE / "files" / kind
        for path in (path for path in folder.rglob("*") if applies and path.is_file()):
            target = upper(host) / path.relative_to(folder)
            write(target, Template(path.read_text()).substitute(values), 0o755 if os.access(path, os.X_OK) else 0o644)
            if path.suffix == ".service":
                link(target.parent / "multi-user.target.wants" / path.name, f"../{path.name}")


def _name_kernel(host: Host, release: str, library: Path) -> None:
    write(host_folder(host.name) / "osrelease", f"{release}\n", 0o444)
    write(upper(host) / "usr/lib/lab/uname.so", library.read_bytes())
    write(upper(host) / "etc/ld.so.preload", "/usr/lib/lab/uname.so\n")
    (upper(host) / "usr/lib/modules" / release).mkdir(parents=True)
