"""Selects a driver for a system, its GPUs and the operator's choices. It needs no snapshot of a host."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any, Mapping, Sequence

from ...module_utils._host.snapshot import Distribution, Host
from .._host.facts import Platform, describe, kernel_package
from .choices import Choices
from .offers import Offer, of_nvidia, of_runfile, offers, within

__all__ = ["ADOPT", "Choices", "Selection", "Target", "headers_for", "select", "settle", "spec"]

ADOPT = "Install a driver that works (`nvidia-smi -L` lists the GPUs), and it will be adopted."
SOURCE_NAMES = {"distribution": "the distribution", "nvidia": "NVIDIA's repository"}
ARCHITECTURES = {"x86_64": "x86_64|amd64", "aarch64": "aarch64|arm64|sbsa", "ppc64le": "ppc64le|ppc64el"}
DEBIAN_KERNELS = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "powerpc64le"}

NO_END = 9999

Generation = Mapping[str, Any]


@dataclass(frozen=True)
class Target:
    distribution: Distribution
    architecture: str
    kernel: str = ""
    device_ids: Sequence[str] = ()
    # Whether it has NVSwitches. None leaves that to the GPUs' model.
    switches: bool | None = None
    # Whether the kernel takes only modules that the distribution has signed.
    needs_signed: bool = False

    @classmethod
    def of(cls, host: Host) -> Target:
        """Devices that are passed to virtual machines have their driver there."""
        cards = [card["device_id"] for card in host["cards"] if card["driver"] != "vfio-pci"]
        switches = host["driver"]["switches"] or any(one["driver"] != "vfio-pci" for one in host.get("switches", ()))
        return cls(host["distribution"], host["architecture"], host["kernel"], cards, switches)

    def __str__(self) -> str:
        return describe({"distribution": self.distribution, "architecture": self.architecture, "kernel": self.kernel})

    def has_infiniband_fabric(self, platform: Platform) -> bool:
        if self.switches and any(device >= platform["fabric_infiniband_from"] for device in self.device_ids):
            return True
        return any(device in platform["fabric_infiniband_ids"] for device in self.device_ids)

    def wants_fabric_manager(self, platform: Platform, choices: Choices) -> bool:
        if choices.fabric_manager != "auto":
            return choices.fabric_manager == "always"
        return self.has_infiniband_fabric(platform) if self.switches is None else self.switches


@dataclass
class Selection:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    source: str = ""
    branch: int = 0
    # Empty means the branch's newest.
    version: str = ""
    modules: str = ""
    # Some of distribution, nvidia and epel, and the folder in NVIDIA's repository.
    repositories: list[str] = field(default_factory=list)
    repository_path: str = ""
    streams: list[str] = field(default_factory=list)
    # In the order of installation. Only `packages`, `fabric` and `codecs` are bound to the driver's version.
    headers: list[str] = field(default_factory=list)
    build: list[str] = field(default_factory=list)
    first: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    fabric: list[str] = field(default_factory=list)
    codecs: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    # With the distribution's signed modules, the start of their packages' names. Nothing is built then.
    signed: str = ""
    # Whether the branch's successor would not do in its place.
    same_branch: bool = False

    @property
    def variant(self) -> str:
        """Its name in a bundle that has several drivers for one system."""
        return f"{self.source}-{self.branch}"

    @property
    def wanted_version(self) -> str:
        return self.version or (f"{self.branch}.*" if self.branch else "")

    def specs(self) -> list[str]:
        """The packages that must have one version, as the module `packages` takes them."""
        return [spec(name, self.wanted_version) for name in [*self.packages, *self.fabric]]

    def codec_specs(self) -> list[str]:
        return [spec(name, self.wanted_version) for name in self.codecs]


def spec(name: str, version: str) -> str:
    return "|".join(f"{one}={version}" for one in name.split("|")) if version else name


def select(target: Target, platform: Platform, choices: Choices | None = None) -> Selection:
    choices = choices or Choices()
    problems = [*choices.problems, *_file_problems(target, platform, choices)]
    if problems:
        return Selection(problems)
    everything = offers(platform, choices.branch)
    if choices.source == "runfile":
        asked = of_runfile(platform, choices.branch)
    elif choices.source == "local":
        asked = of_nvidia(platform, "local", choices.branch)
    else:
        asked = [offer for offer in everything if choices.source in ("auto", offer.source)]
    asked = [one for one in asked if choices.branch in (0, one.branch) and choices.modules in ("auto", one.modules)]
    # The operator's own packages come with no fabric manager, which is then installed apart from them.
    needs_fabric = target.wants_fabric_manager(platform, choices) and not platform["driver_packages"]
    if needs_fabric and target.has_infiniband_fabric(platform):
        # Its subnet manager is in NVIDIA's repository, and one source is safer than two.
        asked.sort(key=lambda offer: offer.source == "distribution")

    cards = _generations(target, platform)
    needed = {device: card for device, card in cards.items() if not card.get("console")} or cards
    kinds = {card.get("modules") for card in needed.values()}
    if {"open", "proprietary"} <= kinds:
        if choices.modules == "auto":
            return Selection([_no_common_modules(needed)])
        needed = {device: card for device, card in needed.items() if card.get("modules") in (None, choices.modules)}

    def fits(offer: Offer) -> bool:
        has_fabric = offer.fabric or offer.source == "runfile"
        usable = not (offer.withdrawn or _objection(offer, needed)) and (offer.signed or not target.needs_signed)
        return bool(usable and (has_fabric or not needs_fabric))

    chosen = next(filter(fits, asked), None)
    if chosen is None:
        working = [offer for offer in everything if fits(offer)]
        return Selection([f"{_cause(target, choices, asked, needed)} {_remedy(working)}"])
    result = settle(chosen, target, platform, choices)
    result.same_branch = bool(choices.branch or _objection(replace(chosen, branch=NO_END), needed))
    result.notes = [
        f"The GPU 10de:{device} ({card['name']}) gets no driver from branch {chosen.branch}, {chosen.modules} modules."
        for device, card in cards.items()
        if _objection(chosen, {device: card})
    ]
    return result


def settle(offer: Offer, target: Target, platform: Platform, choices: Choices) -> Selection:
    """All that installing `offer` on `target` takes."""
    result = Selection(
        source=offer.source,
        branch=offer.branch,
        version=choices.version,
        modules=offer.modules,
        streams=list(offer.streams),
        headers=headers_for(target, platform),
        build=list(platform["driver_runfile_build" if offer.source == "runfile" else "driver_build"]),
        # A local repository holds one version, and no pinning package.
        first=list(offer.first) if offer.source == "nvidia" else [],
        packages=list(offer.packages),
        tools=list(offer.tools),
        codecs=list(offer.codecs),
    )
    if target.needs_signed and offer.signed:
        result.packages[0], result.signed = offer.signed
        result.headers, result.first = [], [f"{result.signed}-{target.kernel}"]
    if platform["headers_matched"] and target.kernel and "dkms" in result.build:
        result.build.insert(0, result.headers[0].replace("-devel-", "-devel-matched=", 1) + "|dkms")
    if platform["driver_nvidia_system"]:
        result.repository_path = f"{platform['driver_nvidia_system']}/{platform['driver_nvidia_architecture']}"
    repositories = [offer.source] if offer.source in SOURCE_NAMES else []
    if target.wants_fabric_manager(platform, choices):
        fabric = offer.fabric
        if not fabric and result.repository_path:
            fabric = next((one.fabric for one in of_nvidia(platform, "nvidia", offer.branch)), "")
            repositories.append("nvidia")
        result.fabric = [fabric] if fabric else []
        if target.has_infiniband_fabric(platform):
            result.tools += platform["fabric_infiniband_packages"]
            repositories += ["nvidia"] if offer.source != "local" and result.repository_path else []
    result.repositories = list(dict.fromkeys([*repositories, *platform["driver_build_repositories"]]))
    return result


def headers_for(target: Target, platform: Platform) -> list[str]:
    """The kernel's headers; with no kernel named, those of the distribution's usual one."""
    prefix = platform["headers_prefix"]
    if not prefix:
        return []
    if target.distribution["family"] == "el":
        return [kernel_package(prefix.rstrip("-"), target.kernel)]
    usual = "generic" if target.distribution["id"] == "ubuntu" else DEBIAN_KERNELS.get(target.architecture, "")
    return [prefix + (target.kernel or usual)]


def _generations(target: Target, platform: Platform) -> dict[str, Generation]:
    cards: dict[str, Generation] = {}
    for device in target.device_ids:
        fitting = [generation for generation in platform["generations"] if within(device.lower(), generation["ids"])]
        cards[device] = fitting[0] if fitting else {"name": "unknown", "branches": (0, NO_END)}
    return cards


def _objection(offer: Offer, cards: Mapping[str, Generation]) -> str:
    for device, card in cards.items():
        (oldest, newest), subject = card["branches"], f"the GPU 10de:{device} ({card['name']}) needs"
        if offer.branch and not oldest <= offer.branch <= newest:
            return f"{subject} " + (f"{oldest} or later" if offer.branch < oldest else f"{newest} or earlier")
        if card.get("modules", offer.modules) != offer.modules:
            return f"{subject} {card['modules']} modules"
    return ""


def _no_common_modules(cards: Mapping[str, Generation]) -> str:
    needs = [f"10de:{one} ({card['name']}) needs {card['modules']}" for one, card in cards.items() if "modules" in card]
    return (
        f"No driver runs all of this host's GPUs, as a kernel holds one kind of module: {' and '.join(needs)}. "
        "Set nvidia_driver_modules to open or proprietary to go without the other GPUs, or move them to another host."
    )


def _cause(target: Target, choices: Choices, asked: Sequence[Offer], cards: Mapping[str, Generation]) -> str:
    if asked:
        offer = next((one for one in asked if not _objection(one, cards)), asked[0])
        why = _objection(offer, cards) or offer.withdrawn or "it comes without the fabric manager that NVSwitches need"
        where = SOURCE_NAMES.get(offer.source, choices.file)
        return f"{target} would get driver {offer.branch} with {offer.modules} modules from {where}, but {why}."
    what = f"driver {choices.branch}" if choices.branch else "driver"
    kind = "" if choices.modules == "auto" else f" with {choices.modules} modules"
    where = SOURCE_NAMES.get(choices.source, choices.file or "any source")
    return f"No {what}{kind} is known for {target} from {where}."


def _remedy(working: Sequence[Offer]) -> str:
    if not working:
        return f"{ADOPT} Or set nvidia_driver_file to a .run file that fits the GPUs."
    branches: dict[tuple[str, str], list[int]] = {}
    for offer in working:
        branches.setdefault((offer.source, offer.modules), []).append(offer.branch)
    options = [
        f"{source}, {modules}, {' or '.join(map(str, sorted(numbers)))}"
        for (source, modules), numbers in branches.items()
    ]
    return f"These work as nvidia_driver_source, nvidia_driver_modules, nvidia_driver_branch: {'; '.join(options)}."


def _file_problems(target: Target, platform: Platform, choices: Choices) -> list[str]:
    """NVIDIA's files carry their architecture, and the packages their system, in their names."""
    built_for = [name for name, spellings in ARCHITECTURES.items() if re.search(spellings, choices.file)]
    system = re.search(r"(rhel|ubuntu|debian)\d+", choices.file) if choices.source == "local" else None
    ours = platform["driver_nvidia_system"]
    wrong = built_for[0] if built_for and target.architecture not in built_for else ""
    wrong = wrong or (system[0] if system and ours and system[0] != ours else "")
    if choices.source == "local" and choices.file.endswith(".deb") != (target.distribution["family"] == "debian"):
        wrong = wrong or "another package manager"
    if not wrong:
        return []
    return [
        f"{choices.file} is for {wrong}, and this host is {target}. Name that file only for the hosts that it fits."
    ]
