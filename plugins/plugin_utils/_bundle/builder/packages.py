"""From targets to the packages that they need, by the same plans that site.yml follows."""

from __future__ import annotations

import re
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping, Sequence

from ....module_utils._packages import specs as package_specs
from ....module_utils._packages.specs import PackageError
from ..._host import python as host_python
from ..._packages.templates import CUDA_PIN
from ..targets import Needs, needs
from . import driver_file, sources
from .apt import Apt
from .downloads import Downloader
from .programs import BuildError
from .repository import Contents
from .request import Target
from .resolving import Package, Repository, Resolver, private_root
from .rpm import Dnf

# The vendors' repositories, other than the driver's, that each part comes from.
_VENDORS = {"toolkit": ("toolkit",), "docker": ("docker",)}
_LESS = "What these hosts already have can be taken out of the target's `parts`, down to [none]."


def kind(target: Target) -> str:
    if not target.parts:
        return ""
    return "apt" if sources.system_of(target)["distribution"]["family"] == "debian" else "dnf"


def release(target: Target) -> str:
    """Hosts of all minor releases of EL are served from one repository."""
    system = sources.system_of(target)["distribution"]
    return system["version"].partition(".")[0] if system["family"] == "el" else system["version"]


def grouped(targets: Iterable[Target]) -> list[list[Target]]:
    groups: dict[tuple[str, str, str], list[Target]] = {}
    for target in targets:
        groups.setdefault((target.distribution, release(target), target.architecture), []).append(target)
    return list(groups.values())


def download(packages: Sequence[Package], title: str, downloader: Downloader) -> dict[Package, Path]:
    return dict(zip(packages, downloader.all(title, [package.download for package in packages])))


@dataclass
class _Found:
    packages: list[Package] = field(default_factory=list)
    names: dict[str, set[str]] = field(default_factory=dict)
    modules: list[str] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)


class System:
    """Targets with one distribution, release and architecture."""

    def __init__(self, targets: Sequence[Target], variables: Mapping[str, Any], cache: Path, downloader: Downloader):
        self._variables, self._cache, self._downloader = variables, cache, downloader
        self._targets = [target for target in targets if target.parts]
        self._needs = {target: self._plan(target) for target in self._targets}
        self._installed = sorted({name for target in targets for name in target.installed})
        first = (self._targets or targets)[0]
        self._empty = Contents(first.distribution, release(first), first.architecture, kind(first))
        self._fetch = False

    def resolve(self, fetch: bool) -> list[Contents]:
        """One repository for each driver, since a host takes the newest of what it is offered.

        With `fetch`, the packages are downloaded and their signatures checked too.
        """
        if not self._targets:
            return [self._empty]
        self._downloader.say(f"{self._empty}: reading the repositories")
        self._fetch = fetch
        own = sources.repositories(self._targets, self._variables, self._downloader)
        common, python = self._common(own)
        drivers: dict[str, _Found] = {}
        for target, wanted in self._needs.items():
            if "driver" in target.parts:
                found = drivers.setdefault(wanted.driver.variant, _Found())
                self._add_driver(found, target, own)
        return [
            self._contents(common, found, python, name if len(drivers) > 1 else "")
            for name, found in (drivers or {"": _Found()}).items()
        ]

    def _plan(self, target: Target, **choices: str) -> Needs:
        variables = {**self._variables, **dict(target.choices), **choices}
        version = sources.system_of(target)["distribution"]["version"]
        hardware = (target.architecture, target.kernel, target.cards, target.nvswitch)
        try:
            found = needs(target.distribution, version, *hardware, variables)
        except ValueError as error:
            raise BuildError(str(error)) from None
        is_wanted = "driver" in target.parts and not choices
        problems = [problem for problem in found.problems if is_wanted or problem not in found.driver.problems]
        if problems:
            raise BuildError(f"{target}: {' '.join(problems)} {_LESS}")
        return found

    def _common(self, own: Sequence[Repository]) -> tuple[_Found, list[Package]]:
        found, requests, vendors = _Found(), {}, {}
        for target, wanted in self._needs.items():
            for part in (part for part in target.parts if part not in ("driver", "python")):
                requests[part, tuple(wanted.packages[part])] = wanted.together
                vendors.update({each.name: each for each in wanted.repositories if each.name in _VENDORS.get(part, ())})
        requests["extra", tuple(self._variables.get("bundle_packages") or ())] = []
        with self._resolver(own, list(vendors.values()), found) as resolver:
            for (part, specs), together in requests.items():
                self._add(found, resolver, part, specs, together)
            names = host_python.packages(sources.system_of(self._targets[0]))
            # Most hosts have a Python, so one that can't be had is for site.yml to report where it is needed.
            offered = all(resolver.offers(names).values())
            python = resolver.closure(dict.fromkeys(names, ""), None) if offered else []
            found.packages += python
        return found, python

    def _add_driver(self, found: _Found, target: Target, own: Sequence[Repository]) -> None:
        wanted = self._needs[target]
        vendors = [each for each in wanted.repositories if each.name in ("cuda", "epel")]
        if wanted.driver.source == "local":
            file = driver_file.wanted(self._variables)[0]
            own = [driver_file.repository(file, self._downloader, self._cache), *own]
        with self._resolver(own, vendors, found, target.kernel) as resolver:
            self._add(found, resolver, "driver", *_with_optional(wanted, resolver), wanted.streams)
            # With the GPUs unknown, they may be too old for open modules.
            other = wanted if target.cards else self._plan(target, nvidia_driver_modules="proprietary")
            if other.driver.variant == wanted.driver.variant and other.packages != wanted.packages:
                try:
                    self._add(found, resolver, "driver", other.packages["driver"], other.together, other.streams)
                except BuildError as error:
                    self._downloader.say(f"Only open modules are packed, which need Turing or later. {error}")
        found.targets.append(target)

    @contextmanager
    def _resolver(
        self, own: Sequence[Repository], vendors: Sequence[Any], found: _Found, kernel: str = ""
    ) -> Iterator[Resolver]:
        """On leaving, what was added to `found` has been verified."""
        empty, known = self._empty, len(found.packages)
        repositories = [*own, *(_repository(each) for each in vendors)]
        places = [(each.url, each.suite, each.components) for each in repositories]
        with private_root(self._cache / empty.kind, empty.architecture, places) as root:
            resolver: Resolver
            if empty.kind == "apt":
                pins = CUDA_PIN.render() if any(each.name == "cuda" for each in vendors) else ""
                resolver = Apt(root, empty.architecture, repositories, self._downloader, pins)
            else:
                resolver = Dnf(root, empty.architecture, empty.version, kernel, repositories, self._downloader)
            yield resolver
            found.modules += resolver.modules
            if self._fetch:
                resolver.verify(download(found.packages[known:], str(empty), self._downloader))

    def _add(
        self,
        found: _Found,
        resolver: Resolver,
        part: str,
        specs: Sequence[str],
        together: Sequence[Sequence[str]],
        streams: Sequence[str] = (),
    ) -> None:
        if not specs:
            return
        try:
            chosen = choose(specs, together, resolver.offers(package_specs.names(specs), streams))
            found.packages += resolver.closure(chosen, self._installed, streams)
        except (BuildError, PackageError) as error:
            raise BuildError(f"{self._empty}, {part}: {error}{f' {_LESS}' * (part != 'extra')}") from None
        found.names.setdefault(part, set()).update(chosen)

    def _contents(self, common: _Found, driver: _Found, python: Sequence[Package], variant: str) -> Contents:
        # Where two sources have a file of one name, the driver's is the one that its dependencies were solved with.
        files = {package.file: package for package in (*common.packages, *driver.packages)}
        kernels = {target.kernel for target in driver.targets}
        if "" in kernels:
            kernels |= {_kernel(package) for package in driver.packages}
        return replace(
            self._empty,
            variant=variant,
            kernels=sorted(filter(None, kernels)),
            cards=sorted({card for target in driver.targets for card in target.cards}),
            nvswitch=sorted({bool(target.nvswitch) for target in driver.targets}),
            parts={part: sorted(names) for part, names in {**common.names, **driver.names}.items()},
            packages=[files[name] for name in sorted(files)],
            python=[package.file for package in python],
            modules=sorted({*common.modules, *driver.modules}),
        )


def choose(
    specs: Sequence[str], together: Sequence[Sequence[str]], versions: Mapping[str, list[str]]
) -> dict[str, str]:
    """The version of each package that a connected host would get."""
    offers = {name: {"candidate": next(iter(found), None), "versions": found} for name, found in versions.items()}
    choices = {spec: package_specs.choose(spec, offers) for spec in specs}
    lacking = [spec for spec, choice in choices.items() if choice is None]
    if lacking:
        others = [
            f"{name} at {', '.join(versions[name][:5])}" for name in package_specs.names(lacking) if versions[name]
        ]
        fix = f"They offer {'; '.join(others)}." if others else "Add one that does to bundle_repositories."
        if any(re.match("linux-headers-|kernel", spec) for spec in lacking):
            fix += " Mirrors drop the packages of old kernels: use an archive, or upgrade the hosts and survey again."
        raise BuildError(f"No repository offers {', '.join(lacking)}. {fix}")
    chosen: dict[str, str] = {}
    for group in (group for group in together if group and set(group) <= set(specs)):
        matched = package_specs.choose_together(group, offers)
        if not matched:
            raise BuildError(f"The repositories offer {', '.join(group)} at no one version. Name another mirror.")
        chosen.update(matched)
        choices = {spec: choice for spec, choice in choices.items() if spec not in group}
    # What is asked at any version is left to the solver, which may need an older one to fit the rest.
    loose = {choice[0]: choice[1] if "=" in spec else "" for spec, choice in choices.items() if choice}
    return {**loose, **chosen}


def _with_optional(wanted: Needs, resolver: Resolver) -> tuple[list[str], list[list[str]]]:
    """The driver's packages, and the set among them that has one version."""
    offers = resolver.offers(package_specs.names(wanted.optional), wanted.streams)
    offered = [spec for spec in wanted.optional if package_specs.is_met(spec, offers)]
    return [*wanted.packages["driver"], *offered], [[*wanted.driver.specs(), *offered]]


def _repository(vendor: Any) -> Repository:
    options = {name: value for name, value in vendor.options.items() if "gpgcheck" not in name}
    return Repository(vendor.name, vendor.url, tuple(vendor.key_urls), vendor.suite, dnf_options=options)


def _kernel(package: Package) -> str:
    """The release, as `uname -r` prints it, of the kernel whose headers these are."""
    match = re.match(r"linux-headers-(\d[^_]*-(?!common)[a-z][\w-]*?)_|kernel-devel-(\d.*)\.rpm", package.file)
    return (match[1] or match[2]) if match else ""
