"""The repositories that a target's own packages come from."""

from __future__ import annotations

import re
from pathlib import Path
from string import Template
from typing import Any, Mapping, Sequence

from ....module_utils._host import state as state_system
from ....module_utils._host.snapshot import System
from ..._host import facts
from ..._packages.repositories import DEBIAN_ARCHITECTURES, major
from .downloads import Access, Downloader
from .programs import BuildError, require, run
from .request import Target, check_keys
from .resolving import Repository

_LAYERS = Path(__file__).with_name("distributions.yml")
_FILTERS = ("distribution", "version", "architecture")
_TLS = ("client_certificate", "client_key", "ca")


def system_of(target: Target) -> System:
    """As a host's snapshot has it."""
    version = target.version.partition(".")[0] if target.distribution == "debian" else target.version
    # A point release of Ubuntu keeps its VERSION_ID.
    version = ".".join(version.split(".")[:2])
    found = state_system.parse_distribution(f"ID={target.distribution}\nVERSION_ID={version}\n")
    system = System(distribution=found, architecture=target.architecture, kernel=target.kernel)
    found["codename"] = facts.resolve(facts.load(_LAYERS), system, {})["codename"]
    return system


def mirrors(variables: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """bundle_mirrors, with the mirrors that the inventory already names."""
    known = {name for layer in facts.load(_LAYERS) for name in layer["facts"].get("mirrors", ())}
    given = dict(variables.get("bundle_mirrors") or {})
    check_keys(given, sorted(known), "bundle_mirrors")
    for name in ("debian", "ubuntu"):
        if url := variables.get(f"package_source_{name}_url"):
            given.setdefault(name, {"url": url, "key_urls": variables.get(f"package_source_{name}_key_url")})
    return {
        name: _entry({"url": mirror} if isinstance(mirror, str) else mirror, f"bundle_mirrors.{name}", ())
        for name, mirror in given.items()
    }


def extras(variables: Mapping[str, Any]) -> list[dict[str, Any]]:
    entries = enumerate(variables.get("bundle_repositories") or (), 1)
    keys = (*_FILTERS, "suite", "components")
    return [_entry(entry, f"bundle_repositories, entry {number}", keys) for number, entry in entries]


def access(variables: Mapping[str, Any]) -> list[Access]:
    """A manifest holds no password, so a build from one takes them from the same variables as the first."""
    urls = [{"url": value} for value in variables.values() if isinstance(value, str) and re.match("https?://", value)]
    entries = (*urls, *mirrors(variables).values(), *extras(variables))
    return [Access(entry["url"].partition("$")[0], *(entry.get(key, "") for key in _TLS)) for entry in entries]


def repositories(targets: Sequence[Target], variables: Mapping[str, Any], downloader: Downloader) -> list[Repository]:
    """For `targets`, which have one distribution, release and architecture."""
    target, host = targets[0], system_of(targets[0])
    system = {**{key: str(value) for key, value in host["distribution"].items()}, "major": major(host)}
    layers, platform = facts.resolve(facts.load(_LAYERS), host, {}), facts.platform(host)
    is_apt = system["family"] == "debian"
    components = ("main", *platform["components"], *platform["engine_components"]) if is_apt else ()
    words = {**system, "arch": DEBIAN_ARCHITECTURES[target.architecture] if is_apt else target.architecture}
    # A site that names a mirror may well be barred from the distribution's other servers.
    chosen = {name: mirror for name, mirror in mirrors(variables).items() if name in layers["mirrors"]}
    chosen = chosen or _usual(layers["mirrors"])
    entries = [
        {"components": components, **layers["mirrors"][each["mirror"]], **chosen[each["mirror"]], **each}
        for each in layers["repositories"]
        if each["mirror"] in chosen
    ]
    entries += [
        {"name": f"extra-{number}", **each}
        for number, each in enumerate(extras(variables), 1)
        if str(each.get("distribution", system["id"])) == system["id"]
        and str(each.get("version", system["major"])) in (system["version"], system["major"])
        and each.get("architecture", target.architecture) == target.architecture
    ]
    if not entries:
        raise BuildError(
            f"No public repository is known for {target}. "
            "Name its own in bundle_repositories: see docs/how-to/bundle.md."
        )
    found: dict[tuple[str, str], Repository] = {}
    for entry in entries:
        for release in sorted({_release(each) for each in targets}):
            repository = _repository(entry, {**words, "release": release})
            index = f"dists/{repository.suite}/InRelease" if is_apt else "repodata/repomd.xml"
            key = (repository.url, repository.suite)
            if key not in found and (not entry.get("optional") or downloader.exists(f"{repository.url}/{index}")):
                found[key] = repository
    return list(found.values())


def _usual(known: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Without the security archive a bundle still installs, so only the first mirror must be found."""
    urls = {name: mirror.get("url") or _own_source(mirror["label"]) for name, mirror in known.items()}
    for name in list(urls)[:1]:
        if not urls[name]:
            raise BuildError(
                f"This machine's apt has no index of {known[name]['label']}. "
                f"Run `apt-get update`, or name a mirror in bundle_mirrors.{name}: see docs/how-to/bundle.md."
            )
    return {name: {"url": url} for name, url in urls.items() if url}


def _own_source(label: str) -> str:
    require(["apt-get"])
    urls = run("apt-get", "indextargets", "--format=$(REPO_URI)", f"Label: {label}").split()
    return next((url.rstrip("/") for url in urls if re.match("(https?|file):", url)), "")


def _release(target: Target) -> str:
    minor = re.search(r"\.el(\d+)_(\d+)", target.kernel)
    return f"{minor[1]}.{minor[2]}" if minor else target.version


def _repository(entry: Mapping[str, Any], words: Mapping[str, str]) -> Repository:
    def filled(text: str) -> str:
        return Template(text).safe_substitute(words)

    path = entry.get("path", "")
    return Repository(
        entry["name"] + (f"-{words['release']}" if "release}" in entry["url"] + path else ""),
        filled(f"{entry['url'].rstrip('/')}/{path}").rstrip("/"),
        tuple(map(filled, entry.get("key_urls", ()))),
        filled(entry.get("suite", "")),
        tuple(entry.get("components", ())),
        *(entry.get(key, "") for key in _TLS),
    )


def _entry(entry: Any, where: str, more_keys: Sequence[str]) -> dict[str, Any]:
    if not isinstance(entry, Mapping) or not re.fullmatch(r"(https?|file)://\S+", str(entry.get("url"))):
        raise BuildError(f"{where} needs a `url` that starts with http://, https:// or file://, and has no space.")
    check_keys(entry, ("url", "key_urls", *_TLS, *more_keys), where)
    given = {key: value for key, value in entry.items() if value}
    lists = {key: given[key] for key in ("key_urls", "components") if key in given}
    return {**given, **{key: value.split() if isinstance(value, str) else list(value) for key, value in lists.items()}}
