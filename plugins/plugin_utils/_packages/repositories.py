"""Where the vendors' repositories for a system are."""

from __future__ import annotations

from dataclasses import dataclass, field
from string import Template

from ...module_utils._host.snapshot import System
from .._host.facts import Platform

DEBIAN_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "ppc64le": "ppc64el"}


@dataclass(frozen=True)
class Mirrors:
    """The variables of the role package_source, without their prefix."""

    debian_url: str = ""
    debian_key_url: str = ""
    ubuntu_url: str = ""
    ubuntu_key_url: str = ""
    cuda_url: str = "https://developer.download.nvidia.com/compute/cuda/repos"
    cuda_key_url: str = ""
    toolkit_url: str = "https://nvidia.github.io/libnvidia-container/stable"
    toolkit_key_url: str = "https://nvidia.github.io/libnvidia-container/gpgkey"
    epel_url: str = "https://dl.fedoraproject.org/pub/epel"
    docker_url: str = "https://download.docker.com/linux"


@dataclass(frozen=True)
class Repository:
    name: str
    url: str
    key_urls: list[str]
    # Only apt has these two. The suite "/" is a flat repository.
    suite: str = ""
    components: list[str] = field(default_factory=list)
    # dnf's settings beyond the URL and the keys.
    options: dict[str, str] = field(default_factory=dict)


def architecture(host: System, platform: Platform) -> str:
    """As the package manager spells it."""
    name: str = host["architecture"]
    return DEBIAN_ARCHITECTURES.get(name, name) if platform["package_manager"] == "apt" else name


def cuda(platform: Platform, mirrors: Mirrors, folder: str) -> Repository:
    url = f"{mirrors.cuda_url.rstrip('/')}/{folder}"
    keys = [mirrors.cuda_key_url or f"{url}/{platform['cuda_key']}"]
    if platform["package_manager"] == "apt":
        return Repository("cuda", url, keys, suite="/")
    return Repository("cuda", url, keys, options={"gpgcheck": "1"})


def toolkit(host: System, platform: Platform, mirrors: Mirrors) -> Repository:
    url, keys = mirrors.toolkit_url.rstrip("/"), [mirrors.toolkit_key_url] if mirrors.toolkit_key_url else []
    if platform["package_manager"] == "apt":
        return Repository("toolkit", f"{url}/deb/{architecture(host, platform)}", keys, suite="/")
    # NVIDIA signs this one's index, not its packages.
    options = {"repo_gpgcheck": "1", "gpgcheck": "0"}
    return Repository("toolkit", f"{url}/{platform['toolkit_folder']}/{host['architecture']}", keys, options=options)


def epel(host: System, platform: Platform, mirrors: Mirrors) -> Repository:
    url = (mirrors.epel_url == Mirrors.epel_url and platform["epel_archive"]) or mirrors.epel_url.rstrip("/")
    folder = Template(platform["epel_folder"]).safe_substitute(major=major(host), arch=host["architecture"])
    # Behind the distribution's own repositories, so that it replaces none of their packages.
    options = {"gpgcheck": "1", "priority": "200"}
    return Repository("epel", f"{url}/{folder}", [f"{url}/RPM-GPG-KEY-EPEL-{major(host)}"], options=options)


def docker(host: System, platform: Platform, mirrors: Mirrors) -> Repository:
    url = f"{mirrors.docker_url.rstrip('/')}/{platform['docker_folder']}"
    # containerd.io provides runc, so the module container-tools would hide it.
    options = {"gpgcheck": "1", "module_hotfixes": "1"}
    release = platform["docker_release"] or major(host)
    return Repository("docker", f"{url}/{release}/{host['architecture']}/stable", [f"{url}/gpg"], options=options)


def major(host: System) -> str:
    return str(host["distribution"]["version"].partition(".")[0])
