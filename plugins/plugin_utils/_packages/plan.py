"""Decides which package sources a host lacks. They go into files of our own; the host's are never edited."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, field, fields
from typing import Any, Mapping, Sequence

from ...module_utils._host.snapshot import AptSource, Host
from ...module_utils._packages import apt_sources, rpm_sources, specs
from .._driver import plan as plan_driver
from .._driver.choices import Choices
from .._engines import toolkit as plan_toolkit
from .._host.facts import Platform, describe
from . import archive as plan_archive
from . import repositories, templates
from .repositories import Mirrors, Repository

APT_FILE = "/etc/apt/sources.list.d/gpuslice-{}.sources"
RPM_FILE = "/etc/yum.repos.d/gpuslice-{}.repo"
PIN_FILE = "/etc/apt/preferences.d/gpuslice-cuda"
KEY_PREFIX = "/etc/apt/keyrings/gpuslice-"
CONDITION = re.compile(r"\$\{\w+:\+[^}]*\}")
URL = re.compile(r"[a-z][a-z0-9+]*:/\S+")


@dataclass(frozen=True)
class Settings(Mirrors):
    gpu: bool = False
    registry: bool = False
    # Whether a bundle takes the place of all sources.
    offline: bool = False
    toolkit_version: str = ""
    driver: Mapping[str, Any] = field(default_factory=dict)
    needs_docker: bool = False
    # The packages that the engine and the registry will install.
    docker_packages: Sequence[str] = ()
    registry_packages: Sequence[str] = ()


@dataclass
class SourcePlan:
    problems: list[str] = field(default_factory=list)
    download: list[dict[str, str]] = field(default_factory=list)
    write: list[dict[str, Any]] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    refresh: bool = False
    # What the index must offer afterwards.
    required: list[str] = field(default_factory=list)
    # The same for the driver, whose packages may be in any of dnf's streams: `install`, `same_version` and `hint`.
    driver: list[dict[str, Any]] = field(default_factory=list)
    # The sources that must answer: how the manager's complaints would name each, and what to do then.
    needed: list[dict[str, Any]] = field(default_factory=list)


def plan(host: Host, platform: Platform, settings: Settings) -> SourcePlan:
    result = SourcePlan()
    if settings.needs_docker and not (settings.docker_packages and platform["package_manager"]):
        result.problems = [
            f"The host needs a container engine, and no package of Docker is known for {describe(host)}. Install "
            "Docker or containerd, and it will be adopted. With apt, dnf or yum you may instead name the packages in "
            "container_runtime_docker_packages."
        ]
    if result.problems or not platform["package_manager"] or settings.offline:
        return result
    result.problems = url_problems(settings)
    if result.problems:
        return result
    # A kernel's packages leave the mirror long before they leave a host.
    docker = [name for name in settings.docker_packages if not (name.startswith("kernel") and name in host["packages"])]
    result.required = [*docker, *settings.registry_packages]
    components = list(platform["engine_components"]) if result.required else []
    wanted = {"docker"} if settings.docker_packages and platform["docker_folder"] else set()
    folder = ""
    if settings.gpu and platform["supported"]:
        driver = plan_driver.plan(host, platform, Choices.read(settings.driver))
        toolkit = plan_toolkit.plan(host, platform, settings.toolkit_version)
        result.required += toolkit.install
        result.refresh, folder = bool(driver.install), driver.repository_path
        result.driver = _driver_needs(driver, host)
        components += platform["components"] if "distribution" in driver.repositories else []
        wanted |= {"cuda" if name == "nvidia" else name for name in driver.repositories}
        wanted |= {"toolkit"} if toolkit.install else set()

    if platform["package_manager"] == "apt":
        _plan_archive(result, host, platform, settings, components)
    for repository in _repositories(host, platform, settings, folder):
        is_wanted = repository.name in wanted
        # A driver that comes from the distribution now must not be mixed with NVIDIA's.
        if repository.name == "cuda" and "distribution" in wanted and not is_wanted:
            _plan_vendor(result, host, platform, None, "cuda")
        # A host that needs nothing from a source does not get it, but keeps it.
        elif is_wanted or _file(platform, repository.name) in host["files"]:
            theirs = _their_file(host, platform, repository, settings)
            _plan_vendor(result, host, platform, None if theirs else repository, repository.name)
            result.needed += [_need(repository, platform, theirs)] if is_wanted else []
    result.refresh = bool(result.refresh or result.required or result.write or result.download)
    if result.refresh and platform["package_manager"] == "apt":
        result.problems += _conflicts(host, platform)
    return result


def url_problems(mirrors: Mirrors) -> list[str]:
    urls = {item.name: getattr(mirrors, item.name) for item in fields(Mirrors)}
    return [
        f"package_source_{name} is {rpm_sources.without_login(url)!r}, which is no URL. "
        "Write it as https://host/folder or file:///folder, without spaces."
        for name, url in urls.items()
        if url and not URL.fullmatch(url)
    ]


def _driver_needs(driver: plan_driver.DriverPlan, host: Host) -> list[dict[str, Any]]:
    """Without the headers, which have a message of their own. A local repository is not there to be asked yet."""
    known = {driver.headers, *host["packages"]}
    needs = []
    for step in [] if driver.source == "local" else driver.steps:
        for key, same_version in (("first", False), ("install", step.get("same_version", False))):
            install = [spec for spec in step.get(key, []) if not known.intersection(specs.names([spec]))]
            needs.append({"install": install, "same_version": same_version, "hint": step.get("hint", "")})
    return [need for need in needs if need["install"]]


def _repositories(host: Host, platform: Platform, mirrors: Mirrors, cuda_folder: str) -> list[Repository]:
    found = [repositories.toolkit(host, platform, mirrors)]
    ours = [url for file, url in _sources(host, platform) if file == _file(platform, "cuda")]
    if cuda_folder or ours:
        found.append(repositories.cuda(platform, mirrors, cuda_folder or "/".join(ours[0].split("/")[-2:])))
    if platform["epel_folder"]:
        found.append(repositories.epel(host, platform, mirrors))
    if platform["docker_folder"]:
        found.append(repositories.docker(host, platform, mirrors))
    return found


def _sources(host: Host, platform: Platform) -> list[tuple[str, str]]:
    """Each enabled source's file and URL, with the manager's variables filled in."""
    architecture = repositories.architecture(host, platform)
    if platform["package_manager"] == "apt":
        return [(source["file"], _place(source, architecture)) for source in host["apt_sources"]]
    values = {"basearch": architecture, "arch": architecture, "releasever": repositories.major(host)}
    values["releasever_major"] = values["releasever"]
    # EPEL 10's own file has conditions, such as ${releasever_minor:+-z}, which are dropped.
    return [
        (source["file"], re.sub(r"\$\{?(\w+)\}?", lambda name: values.get(name[1], name[0]), CONDITION.sub("", url)))
        for source in host["rpm_sources"]
        for url in source["urls"]
        if source["enabled"]
    ]


def _place(source: AptSource, architecture: str) -> str:
    """A flat repository's folder may be split between the URL and the suite."""
    flat = source["suite"].strip("./") if source["suite"].endswith("/") else ""
    return str(f"{source['url']}/{flat}".rstrip("/").replace("$(ARCH)", architecture))


def _their_file(host: Host, platform: Platform, repository: Repository, mirrors: Mirrors) -> str:
    """The host's own file for this repository. Unless a mirror is named, one for any mirror of it counts."""
    variable = f"{repository.name}_url"
    tails = {"cuda": "/" + "/".join(repository.url.split("/")[-2:]), "toolkit": repository.url.partition(".io")[2]}
    pattern = {"epel": r"[/=]epel(-(z-)?\d+&|/\d+z?/)", "docker": r"/linux/(centos|rhel|fedora)/.*/stable$"}.get(
        repository.name
    ) or f"{re.escape(tails[repository.name])}$"
    any_mirror = getattr(mirrors, variable).rstrip("/") == getattr(Mirrors, variable)
    for file, url in _sources(host, platform):
        same = apt_sources.identity(url) == apt_sources.identity(repository.url)
        if "/gpuslice-" not in file and (same or (any_mirror and re.search(pattern, url))):
            return file
    return ""


def _need(repository: Repository, platform: Platform, theirs: str) -> dict[str, Any]:
    variable = f"package_source_{repository.name}_url"
    fix = f"Fix the host's proxy, or set {variable} to a mirror that the host can reach."
    if theirs:
        fix = f"The host has it from {theirs}: fix that file, or move it away and ours takes its place."
    marks = [apt_sources.identity(repository.url), f"'gpuslice-{repository.name}'"]
    return {"name": rpm_sources.without_login(repository.url), "marks": marks, "fix": fix}


def _plan_archive(result: SourcePlan, host: Host, platform: Platform, mirrors: Mirrors, components: list[str]) -> None:
    path = APT_FILE.format("debian")
    ours = [source for source in host["apt_sources"] if source["file"] == path]
    if not (components or path in host["files"]):
        return
    is_ubuntu = host["distribution"]["id"] == "ubuntu"
    url = mirrors.ubuntu_url if is_ubuntu else mirrors.debian_url
    key = _key("debian", mirrors.ubuntu_key_url if is_ubuntu else mirrors.debian_key_url)
    # Sorted, so that a later run, which knows them only from our file, writes the same.
    wanted = ["main", *sorted([*components, *(component for source in ours for component in source["components"])])]
    theirs = [source for source in host["apt_sources"] if source["file"] != path]
    archive = plan_archive.plan(host["distribution"], theirs, list(dict.fromkeys(wanted)), url, _signed_by(key))
    if archive.problem:
        result.problems += [archive.problem] if components else []
    else:
        _want(result, host, path, templates.APT.render(sources=archive.sources) if archive.sources else "")
        _want_key(result, host, "debian", key if archive.is_new else None)


def _plan_vendor(result: SourcePlan, host: Host, platform: Platform, repository: Repository | None, name: str) -> None:
    path = _file(platform, name)
    if platform["package_manager"] != "apt":
        _want(result, host, path, templates.DNF.render(vars(repository)) if repository else "")
        return
    key = _key(name, repository.key_urls[0]) if repository and repository.key_urls else None
    text = ""
    if repository:
        # As NVIDIA spells it.
        url = f"{repository.url.rpartition('/')[0]}/$(ARCH)" if name == "toolkit" else repository.url
        text = templates.APT.render(sources=[{**vars(repository), "url": url, "options": _signed_by(key)}])
    _want(result, host, path, text)
    _want_key(result, host, name, key)
    if name == "cuda":
        _want(result, host, PIN_FILE, templates.CUDA_PIN.render() if repository else "")


def _conflicts(host: Host, platform: Platform) -> list[str]:
    """apt stops at two entries for one repository with different keys, and does not say where they are."""
    architecture = repositories.architecture(host, platform)
    seen: dict[tuple[str, str], AptSource] = {}
    problems = []
    for source in (source for source in host["apt_sources"] if "/gpuslice-" not in source["file"]):
        url = source["url"].replace("$(ARCH)", architecture)
        earlier = seen.setdefault((apt_sources.identity(url), source["suite"]), source)
        key, other = (entry["options"].get("signed-by", "").replace(",", " ").split() for entry in (earlier, source))
        # An entry without a key may come first, but not after one with a key.
        if not key:
            seen[apt_sources.identity(url), source["suite"]] = source
        elif key != other:
            problems.append(
                f"{earlier['file']} and {source['file']} both list {rpm_sources.without_login(url)}, with different "
                "keys (Signed-By), so apt cannot run. Move the older file out of /etc/apt."
            )
    return list(dict.fromkeys(problems))


def _file(platform: Platform, name: str) -> str:
    return (APT_FILE if platform["package_manager"] == "apt" else RPM_FILE).format(name)


def _key(name: str, url: str) -> dict[str, str] | None:
    """The file is named after its URL, so that a new URL is fetched. apt tells the format from the extension."""
    if not url:
        return None
    extension = "gpg" if url.endswith(".gpg") else "asc"
    return {"url": url, "path": f"{KEY_PREFIX}{name}-{_digest(url)[:8]}.{extension}"}


def _signed_by(key: Mapping[str, str] | None) -> dict[str, str]:
    return {"signed-by": key["path"]} if key else {}


def _want(result: SourcePlan, host: Host, path: str, text: str) -> None:
    """Plans the step to a file with `text`, or to none if that is empty."""
    if text and host["files"].get(path) != _digest(text):
        result.write.append({"path": path, "content": text, "secret": text != rpm_sources.without_login(text)})
    if not text and path in host["files"]:
        result.remove.append(path)


def _want_key(result: SourcePlan, host: Host, name: str, key: dict[str, str] | None) -> None:
    if key and key["path"] not in host["files"]:
        result.download.append(key)
    keys = [file for file in host["files"] if file.startswith(f"{KEY_PREFIX}{name}-")]
    result.remove += [file for file in keys if not key or file != key["path"]]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
