"""What each role puts on a host. The snapshot, the uninstall and the manual all follow from this list."""

from __future__ import annotations

from dataclasses import dataclass

UNITS = "/etc/systemd/system"
RUNTIME_SHIM = "/usr/bin/gpuslice-runtime"
ENGINE_GUARD = "/etc/gpuslice/engine-guard.sh"
BUNDLE_SETTINGS = "/etc/gpuslice/bundle-server.json"
DRIVER_CACHE = "/var/cache/gpuslice"


@dataclass(frozen=True)
class Footprint:
    """Paths may have wildcards. Each list is in the order of removal: what says where others are comes after them."""

    role: str
    part: str = ""  # the uninstall takes or leaves each part as a whole
    units: tuple[str, ...] = ()
    data: tuple[str, ...] = ()  # folders, sockets, secrets and large files, which the snapshot leaves out
    files: tuple[str, ...] = ()
    watched: tuple[str, ...] = ()  # in the snapshot, but removed in another way
    services: tuple[str, ...] = ()  # others' units, whose state is in the snapshot
    # For the manual.
    other_changes: str = ""
    restarts: str = ""

    @property
    def in_snapshot(self) -> list[str]:
        return [*(f"{UNITS}/{unit}" for unit in self.units), *self.files, *self.watched]

    @property
    def to_remove(self) -> list[str]:
        units = [f"{UNITS}/{folder}{unit}" for unit in self.units for folder in ("*.wants/", "")]
        return [*units, *self.data, *self.files]


ALL = (
    Footprint(
        "airgap",
        "bundle",
        units=("gpuslice-bundle.service",),
        files=("/opt/gpuslice/bundle-server.py", BUNDLE_SETTINGS),
        other_changes="Only on the registry's host, and with an offline bundle, which is stored in `airgap_folder`.",
        restarts="Its own unit.",
    ),
    Footprint(
        "preflight",
        "sharing",
        data=("/tmp/ansible_gpuslice.cluster.*",),  # the code of a module that was killed
        other_changes="Installs Python where the host has none that is new enough.",
    ),
    Footprint(
        "package_source",
        "sources",
        data=("/tmp/gpuslice-apt-*",),  # of a killed run
        files=(
            "/etc/apt/sources.list.d/gpuslice-*.sources",
            "/etc/apt/preferences.d/gpuslice-cuda",
            "/etc/apt/keyrings/gpuslice-*",
            "/etc/apt/trusted.gpg.d/gpuslice-*",
            "/etc/yum.repos.d/gpuslice-*.repo",
        ),
    ),
    Footprint(
        "power_host",
        "driver",
        files=("/etc/tmpfiles.d/gpuslice-power.conf",),
        other_changes="Only on POWER9: disables the udev rules that would bring the GPUs' memory online.",
        restarts="The host, if that is needed and `gpuslice_allow_reboot` is true.",
    ),
    Footprint(
        "nvidia_driver",
        "boot",  # what starts a driver
        units=("gpuslice-nvidia-devices.service",),
        data=(DRIVER_CACHE,),
        files=(
            "/usr/local/sbin/gpuslice-nvidia-links",
            "/usr/local/sbin/gpuslice-nvidia-cdi",
            f"{UNITS}/nvidia-persistenced.service.d/gpuslice.conf",
        ),
        services=("nvidia-persistenced.service", "nvidia-fabricmanager.service", "nvidia-imex.service"),
        other_changes="Installs the driver's packages unless a driver works, and holds them.",
        restarts="The host, if that is needed and `gpuslice_allow_reboot` is true. Starts NVIDIA's services.",
    ),
    Footprint(
        "nvidia_driver",
        "driver",  # written only where the driver would not work without
        data=("/etc/gpuslice/signing",),
        files=("/etc/modprobe.d/gpuslice-nouveau.conf", "/etc/dkms/framework.conf.d/gpuslice.conf"),
    ),
    Footprint(
        "container_toolkit",
        other_changes="Installs NVIDIA's toolkit unless it is there, and holds it. "
        "On POWER with cgroup v2, sets `no-cgroups` in its `config.toml`.",
    ),
    Footprint(
        "registry",
        "registry",
        units=(
            "gpuslice-registry-collect.timer",
            "gpuslice-registry-collect.service",
            "gpuslice-registry-pull.service",
            "gpuslice-registry.service",
        ),
        data=(
            "/opt/gpuslice/registry",
            "/tmp/gpuslice-registry-*",  # of a killed run
            "/var/cache/gpuslice-registry",
            "/var/cache/gpuslice-layer.tar.gz",
            "/etc/gpuslice/registry",
        ),
        other_changes="On one host: installs Distribution and skopeo, and keeps images in `registry_data_folder`.",
        restarts="Its own units.",
    ),
    Footprint(
        "vgpu",
        "sharing",
        units=("gpuslice.socket", "gpuslice.service"),
        data=(
            "/run/xgpu",
            "/run/gpuslice",
            "/var/lib/gpuslice",
            "/opt/gpuslice/current",
            "/opt/gpuslice/releases",
        ),
        files=("/usr/bin/gpuslice", "/etc/gpuslice/config.json"),
        watched=(RUNTIME_SHIM, "/opt/gpuslice/current/bin/*", "/opt/gpuslice/current/lib/*"),
        restarts="Its own daemon. Jobs keep running, with their caps.",
    ),
    Footprint(
        "container_runtime",
        "sharing",
        files=(
            f"{UNITS}/docker.service.d/gpuslice.conf",
            f"{UNITS}/containerd.service.d/gpuslice.conf",
            ENGINE_GUARD,
            "/etc/gpuslice/docker-to-enable",
        ),
        services=("docker.service", "containerd.service", "kubelet.service"),
        other_changes="Edits Docker's `daemon.json`, containerd's `config.toml` and their logins for the registry. "
        "Installs Docker where there is no container engine.",
        restarts="Reloads Docker, and may restart it once. Restarts containerd, k3s or RKE2. Containers keep running.",
    ),
    Footprint(
        "device_plugin",
        "sharing",
        data=("/var/lib/kubelet/device-plugins/gpuslice", "/var/lib/kubelet/device-plugins/gpuslice.sock"),
        files=("/usr/local/bin/kubectl-gpuslice",),
        other_changes="Adds our plugin, scheduler and webhook to the cluster, and labels to its GPU nodes.",
        restarts="Its own pods.",
    ),
    Footprint("verify", "sharing", data=("/run/gpuslice-verify.lock",), other_changes="Runs short test containers."),
    Footprint(
        "notebook",
        "sharing",
        data=("/var/lib/gpuslice-notebooks/*/config.json",),
        other_changes="Keeps each user's work in `/var/lib/gpuslice-notebooks/USER/work`.",
        restarts="The user's notebook, when its settings change.",
    ),
)
