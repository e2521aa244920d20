"""The fact gpuslice_host: all that the roles decide from. The module host_state reads it."""

from __future__ import annotations

from typing import Any, TypedDict

from .pci import Device


class Distribution(TypedDict):
    id: str
    version: str
    codename: str
    family: str


class Driver(TypedDict):
    # The versions of the running module, of the one on disk and of libcuda.
    loaded: str | None
    installed: str | None
    library: str | None
    module: str | None  # its file
    libcuda: bool
    commands: list[str]
    headers: bool
    in_dkms: bool
    newest_kernel: str
    nodes: list[str]
    unlinked: list[str]  # the nodes that /dev/char lacks
    persistenced: dict[str, bool]
    switches: bool
    nouveau: str  # absent, idle or busy
    secure_boot: bool
    dkms_key_enrolled: bool
    # From nvidia-smi.
    cards: int
    mig: list[int]
    error: str
    works: bool


class Toolkit(TypedDict):
    works: bool
    missing: list[str]
    fails_on_cgroups: bool  # unless it is set to leave them alone
    config: str  # its TOML, for which modules have no library


class Power(TypedDict):
    generation: int
    rules: dict[str, dict[str, Any]]
    kernel_onlines: bool
    card_memory: dict[str, str]


class AptSource(TypedDict):
    file: str
    url: str
    suite: str
    components: list[str]
    options: dict[str, str]
    origin: str


class RpmSource(TypedDict):
    file: str
    id: str
    enabled: bool
    urls: list[str]  # its base URLs, mirror list and metalink, without passwords


class PackageLock(TypedDict):
    file: str
    pid: int
    command: str


class UnitState(TypedDict):
    exists: bool
    active: bool
    enabled: bool


class Kubelet(TypedDict):
    plugin: str | None
    holders: list[str]
    unasked: list[str]
    dra: bool
    operator: bool
    operator_driver: bool
    operator_toolkit: bool


class _Engine(TypedDict):
    running: bool
    socket: str
    path: str  # of its settings
    guarded: bool
    settled: dict[str, str] | None
    live: dict[str, Any] | None  # the settings that it runs with


class Docker(_Engine):
    version: str | None
    in_file: dict[str, Any]
    flagged: list[str]
    containers: int
    swarm: bool
    has_hook: bool
    knows_gpus: bool


class Containerd(_Engine):
    cri_in_use: bool
    changed_since_start: bool
    imports_known: bool  # whether the controller has read its files as they are now
    certs_folder: str


class Engines(TypedDict):
    docker: Docker | None
    containerd: Containerd | None
    rancher: str | None
    others: list[str]
    unlisted_cards: dict[str, list[str]]
    trust: dict[str, Any] | None


class System(TypedDict):
    """What is known of a host without a usable Python, and of a bundle's target."""

    distribution: Distribution
    architecture: str
    kernel: str


class Occupancy(TypedDict):
    is_controller: bool
    card_users: list[str]  # the jobs on the GPUs


class _Later(TypedDict, total=False):
    # Read last, since they may wait for the network.
    engines: Engines
    site: dict[str, list[str]]  # the registry that the engines were given
    registry_obstacle: str  # what keeps the host from ours
    registry: dict[str, Any]  # on its host
    locked: bool  # whether this run has the host to itself
    # From the action plugin.
    run: str
    clock_skew: int  # seconds ahead of the controller
    python_replaced: bool


class Host(System, Occupancy, _Later):
    hostname: str
    python: str
    systemd: bool
    is_root: bool
    free_mib: dict[str, int]
    clock: float
    power: Power | None
    cards: list[Device]
    card_uuids: list[str]  # while the driver is loaded
    switches: list[Device]
    driver: Driver
    toolkit: Toolkit
    packages: dict[str, str]  # the driver's, the kernel's and the engines'
    held: list[str]
    apt_sources: list[AptSource]
    rpm_sources: list[RpmSource]
    package_lock: PackageLock | None
    install_unfinished: bool  # an earlier run was killed while it installed packages
    dpkg_interrupted: bool
    release: str | None
    files: dict[str, str]  # the SHA-256 of each that footprint.py lists
    units: dict[str, UnitState]
    unread_files: dict[str, list[str]]  # for each of our services, those that changed after it started
    kubelet: Kubelet
