"""Decides which packages or file bring a host its driver: a new one, the rest of one, or another in its place."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

from ...module_utils._driver.signing import CERTIFICATE, KEY
from ...module_utils._host.snapshot import Host
from ...module_utils._packages.specs import upstream
from .._host.facts import Platform
from .choices import Choices, branch_of
from .offers import Offer, installed_version, recognise
from .selection import Selection, Target, headers_for, select, settle, spec

# Before this branch the installer takes the folder of the modules' source instead of their kind.
INSTALLER_KNOWS_KINDS = 560
# No dependency binds these to the driver's version, yet they must have it.
FOLLOWERS = ("nvidia-modprobe", "nvidia-imex")
PREBUILT = "linux-modules-nvidia-"
DRIVER_HINT = (
    "Choose a driver that is on offer with nvidia_driver_branch or nvidia_driver_version, or use a full mirror. "
    "In a playbook of your own, run the role package_source first."
)
HEADERS_HINT = (
    "The driver needs the headers of the running kernel. If they have left the mirror, upgrade the kernel and reboot, "
    "or install them from an archive, then run again."
)
SIGNED_HINT = (
    "Under Secure Boot the driver needs Canonical's signed modules for the running kernel, and only those of the "
    "newest kernel fit the driver on offer. Upgrade the kernel and reboot, or set nvidia_driver_signing_key."
)
SECURE_BOOT = (
    "Secure Boot is on, so the kernel would refuse the driver's modules. Set nvidia_driver_signing_key and "
    "nvidia_driver_signing_certificate to a key that the firmware trusts, enrol DKMS's own key "
    "(`mokutil --import /var/lib/dkms/mok.pub`), or turn Secure Boot off."
)


@dataclass
class Installation:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    source: str = ""
    repositories: list[str] = field(default_factory=list)
    repository_path: str = ""
    streams: list[str] = field(default_factory=list)
    # Each package with its version or a pattern of one, or "" for the one that the package manager prefers.
    install: dict[str, str] = field(default_factory=dict)
    headers: str = ""
    builds: bool = False
    # The arguments of the module `packages`, for each call.
    steps: list[dict[str, Any]] = field(default_factory=list)
    # The name of the operator's file if the host needs it, its path or URL, and for a .run file its options.
    file: str = ""
    origin: str = ""
    checksum: str = ""
    runfile: list[str] = field(default_factory=list)


def present_version(host: Host) -> str:
    driver = host["driver"]
    return str(driver["loaded"] or driver["installed"] or driver["library"] or "")


def driver_set(host: Host, platform: Platform) -> list[str]:
    """The installed packages that belong to the driver."""
    installed, driver = host["packages"], host["driver"]
    offer = recognise(platform, installed, branch_of(present_version(host)), "")
    versions = {driver["loaded"], driver["installed"], driver["library"]}
    versions.update(map(upstream, offer.versions_on(installed) if offer else ()))
    return sorted(
        name
        for name, version in installed.items()
        if name in platform["driver_tools"]
        or re.search(platform["driver_companions"], name)
        or (re.search(platform["driver_names"], name) and upstream(version) in versions)
    )


def kernel_set(host: Host, platform: Platform) -> list[str]:
    """Where the modules come prebuilt, the packages that would bring a kernel for which the held driver has none."""
    prebuilt = any(name.startswith(PREBUILT) for name in host["packages"])
    is_bound = prebuilt and not host["driver"]["in_dkms"]
    return [platform["kernel_prefix"] + flavour for flavour in _flavours(host, platform)] if is_bound else []


def completion(host: Host, platform: Platform, choices: Choices) -> Installation:
    """For a host that lacks a part of the driver, or all of it."""
    driver, installed, target = host["driver"], host["packages"], _target(host, choices)
    selection = _select(target, platform, choices)
    if choices.source == "auto" and not choices.offline and _nvidia_hides_debian(host):
        theirs = _select(target, platform, replace(choices, source="nvidia"))
        selection = selection if theirs.problems else theirs
    offer = recognise(platform, installed, branch_of(present_version(host)), selection.modules)
    has_module = driver["loaded"] or driver["module"]
    has_program = driver["libcuda"] or "nvidia-smi" in driver["commands"]

    if offer and (offer.versions_on(installed)[0] or not has_module):
        # The version that is partly there is kept, since a newer one would replace libraries in use.
        version = next(filter(None, offer.versions_on(installed)))
        offer = replace(offer, source="local") if choices.source == "local" else offer
        # A host whose module is there already gets no second one from DKMS, and the other way round.
        is_prebuilt = not driver["in_dkms"] and bool(has_module or target.needs_signed)
        target = replace(target, needs_signed=is_prebuilt)
        rest = settle(offer, target, platform, replace(choices, version=version, fabric_manager="never"))
        rest.packages, rest.tools = _absent(rest.packages, host), _absent(rest.tools, host)
        rest.first, rest.streams = _absent(rest.first, host) if rest.signed and not has_module else [], []
        rest.codecs = _absent(rest.codecs, host) if rest.packages else []
        rest.repositories = rest.repositories if rest.packages or rest.tools or rest.first else []
        rest.build = rest.build if rest.packages else []
        if rest.packages or rest.tools or rest.first or (not rest.signed and _lacking_headers(host, platform)):
            return _carry_out(rest, host, platform, choices, builds=not driver["module"])
        fix = "Run `dkms autoinstall`, read make.log under /var/lib/dkms, fix the cause, and reinstall"
        fix = f"{fix} {', '.join(offer.packages)}."
        if rest.signed:
            fix = f"Reinstall {', '.join([f'{rest.signed}-{target.kernel}', *offer.signed[:1], *offer.packages[1:]])}."
        problem = f"The driver's packages are installed, but the host is without {_lacks(host)}."
        return Installation([f"{problem} {withdrawal(offer) or fix}"])
    if not has_module and driver["in_dkms"] and _lacking_headers(host, platform):
        return _carry_out(Selection(), host, platform, choices, builds=True)
    is_our_runfile = choices.source == "runfile" and _from_runfile(host) and driver["library"] == choices.version
    # Signed modules come first, and a run may have ended there.
    is_begun = bool(selection.signed) and not (has_program or _absent(selection.first, host))
    if (has_module or has_program) and not (is_begun or (is_our_runfile and not driver["loaded"])):
        return Installation(
            [
                f"Part of a driver from another source is installed, without {_lacks(host)}. "
                "Complete it with its own installer, or remove it; a second driver is never laid over it."
            ]
        )
    return _carry_out(selection, host, platform, choices, builds=True)


def withdrawal(offer: Offer | None) -> str:
    fix = "Run upgrade.yml with nvidia_driver_source set to nvidia and nvidia_driver_branch to 580."
    return f"{offer.withdrawn}. {fix}" if offer and offer.withdrawn else ""


def lacking_tools(host: Host, platform: Platform, choices: Choices) -> Installation:
    """They are a step of their own, before which a run may have ended. A driver that runs is adopted as it is."""
    if host["driver"]["loaded"] or not (choices.persistence and platform["supported"]):
        return Installation()
    offer = recognise(platform, host["packages"], branch_of(present_version(host)), "")
    tools = [name for name in _absent(offer.tools if offer else [], host) if name not in host["driver"]["commands"]]
    if not tools:
        return Installation()
    selection = Selection(source="distribution", repositories=["distribution"], tools=tools)
    return _carry_out(selection, host, platform, choices, builds=False)


def replacement(host: Host, platform: Platform, choices: Choices) -> Installation:
    """Exactly the chosen driver in place of the one that is there. Empty if that one is it."""
    driver, installed = host["driver"], host["packages"]
    present = driver["installed"] or driver["library"] or ""
    offer = recognise(platform, installed, branch_of(present), "")
    if not (choices.branch or choices.problems):
        return Installation(["Say which driver is to come: set nvidia_driver_branch or nvidia_driver_version."])
    # The source stays as it is, unless the operator names one or it lacks the branch.
    kept = replace(choices, source=offer.source) if offer and choices.source == "auto" else choices
    selection = _select(_target(host, choices), platform, kept)
    if selection.problems:
        selection = _select(_target(host, choices), platform, choices)
    if selection.problems:
        return Installation(selection.problems)

    same_kind = offer is None or choices.modules in ("auto", offer.modules)
    is_chosen = branch_of(present) == selection.branch and selection.version in ("", present) and same_kind
    if is_chosen and driver["library"] in (None, present):
        return Installation()
    if present and (selection.source == "runfile") != (offer is None):
        old = "its packages" if offer else "it with its own installer (`nvidia-uninstall`)"
        return Installation([f"Packages and a .run file would overwrite each other's driver. First remove {old}."])

    result = _carry_out(selection, host, platform, choices, builds=True)
    if selection.source != "runfile":
        old_set = driver_set(host, platform)
        # A pin on the old branch would hide the new one.
        pins = [name for name in old_set if "-pinning-" in name and name not in selection.first]
        # Within a branch, prebuilt modules that would have to go have no successor, and that stops the change.
        prebuilt = [f"{PREBUILT}{branch_of(present)}-*"] if branch_of(present) != selection.branch else []
        for step in result.steps:
            step.update(may_change_held=True, may_remove=[*old_set, *prebuilt])
        # What has the old branch in its name need not conflict with the new one, and would stay behind.
        named = [name for name in old_set if str(branch_of(present)) in name.split("-") and name not in pins]
        outgoing = [*(named if branch_of(present) != selection.branch else []), *(offer.packages[:1] if offer else [])]
        result.steps[0]["remove"] = sorted((set(outgoing) & set(installed)) - set(selection.packages))
        followers = [name for name in FOLLOWERS if upstream(installed.get(name, "")) == present]
        result.steps[0]["install_if_offered"] += [
            spec(name, selection.wanted_version) for name in followers if name not in selection.packages
        ]
        result.steps[:0] = [{"remove": pins, "may_change_held": True}] if pins else []
    return result


def _target(host: Host, choices: Choices) -> Target:
    """A bundle holds no signed modules."""
    return replace(Target.of(host), needs_signed=_lacks_key(host, choices) and not choices.offline)


def _lacks_key(host: Host, choices: Choices) -> bool:
    return bool(host["driver"]["secure_boot"] and not (choices.signs or host["driver"]["dkms_key_enrolled"]))


def _select(target: Target, platform: Platform, choices: Choices) -> Selection:
    """Where no signed modules fit, the driver that a key would allow, which _carry_out() refuses with that fix."""
    selection = select(target, platform, choices)
    return select(replace(target, needs_signed=False), platform, choices) if selection.problems else selection


def _carry_out(selection: Selection, host: Host, platform: Platform, choices: Choices, builds: bool) -> Installation:
    if selection.problems:
        return Installation(selection.problems)
    result = Installation(
        notes=selection.notes,
        source=selection.source,
        repositories=selection.repositories,
        repository_path=selection.repository_path,
        streams=selection.streams,
        headers=_lacking_headers(host, platform) if builds and not selection.signed else "",
        builds=builds,
    )
    if builds and _lacks_key(host, choices) and not selection.signed:
        return Installation([SECURE_BOOT])

    first = [*filter(None, [result.headers]), *_absent(selection.build if builds else [], host), *selection.first]
    together = [*selection.packages, *selection.fabric]
    if selection.source == "runfile":
        # Its fabric manager follows once the driver's version is known to run.
        together, selection = [], replace(selection, tools=[])
        result.runfile = _installer_options(selection, host, choices)
    if selection.source == "runfile" or (selection.source == "local" and together):
        result.file, result.origin, result.checksum = choices.file, choices.origin, choices.checksum
    result.install = {
        **dict.fromkeys([*first, *selection.tools], ""),
        **dict.fromkeys(together, selection.wanted_version),
    }
    if first or together:
        for_later_kernels = _for_later_kernels(host, platform, selection) if builds else []
        hint = SIGNED_HINT if selection.signed else HEADERS_HINT if result.headers else ""
        result.steps.append(
            {
                "streams": selection.streams,
                "first": first,
                "install": [spec(name, selection.wanted_version) for name in together],
                "install_if_offered": [*for_later_kernels, *selection.codec_specs()],
                "same_version": bool(together),
                "same_branch": selection.same_branch,
                "hint": f"{DRIVER_HINT} {hint}".rstrip(),
            }
        )
    # After the driver, or a tool that takes any driver's library would pull in another's.
    if selection.tools:
        result.steps.append({"install": selection.tools})
    return result


def _installer_options(selection: Selection, host: Host, choices: Choices) -> list[str]:
    options = ["--silent"]
    if "dkms" in selection.build or "dkms" in host["driver"]["commands"]:
        options.append("--dkms")
    if selection.branch >= INSTALLER_KNOWS_KINDS:
        options.append(f"--kernel-module-type={selection.modules}")
    elif selection.modules == "open":
        options.append("-m=kernel-open")
    if choices.signs:
        options += [f"--module-signing-secret-key={KEY}", f"--module-signing-public-key={CERTIFICATE}"]
    return options


def _nvidia_hides_debian(host: Host) -> bool:
    """Its packages have the names of Debian's and go first, so Debian's driver would get parts of both."""
    own = [source for source in host["apt_sources"] if "/gpuslice-" not in source["file"]]
    return any(re.search(r"cuda/repos/debian\d+/", f"{source['url']}/{source['suite']}") for source in own)


def _from_runfile(host: Host) -> bool:
    return "nvidia-uninstall" in host["driver"]["commands"]


def _absent(names: list[str], host: Host) -> list[str]:
    return [name for name in names if not installed_version(name, host["packages"])]


def _lacking_headers(host: Host, platform: Platform) -> str:
    names = [] if host["driver"]["headers"] else _absent(headers_for(Target.of(host), platform), host)
    return names[0] if names else ""


def _lacks(host: Host) -> str:
    driver = host["driver"]
    parts = {
        f"a module for kernel {host['kernel']}": driver["module"],
        "libcuda.so.1": driver["libcuda"],
        "nvidia-smi": "nvidia-smi" in driver["commands"],
    }
    return " and ".join(name for name, there in parts.items() if not there)


def _flavours(host: Host, platform: Platform) -> dict[str, str]:
    """The version of each kernel metapackage, by what follows the prefix: amd64, or generic-hwe-22.04."""
    prefix = platform["kernel_prefix"]
    found = {name[len(prefix) :]: version for name, version in host["packages"].items() if name.startswith(prefix)}
    return {name: version for name, version in found.items() if prefix and not re.search(r"\d\.\d+\.\d", name)}


def _for_later_kernels(host: Host, platform: Platform, selection: Selection) -> list[str]:
    """The metapackages that bring headers or signed modules with each kernel."""
    flavours = _flavours(host, platform)
    if selection.signed:
        return [f"{selection.signed}-{name.replace('virtual', 'generic')}" for name in flavours]
    # At the version of the kernel's, since a newer one can pull in a kernel.
    headers = {platform["headers_prefix"] + name: version for name, version in flavours.items()}
    return [spec(name, version) for name, version in headers.items() if name not in host["packages"]]
