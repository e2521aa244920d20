"""One step of a role on any package manager: install, hold and release."""

from __future__ import annotations

import os
import re
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Iterator, Mapping, Sequence

from .._host import atomic
from .._host.machine import Machine
from .._host.state import distribution
from . import apt_unfinished, origin, specs
from .apt_manager import Apt
from .dnf_manager import Dnf
from .manager import Manager, Policy, StaleIndex, Transaction, one_line
from .rpm_manager import Yum
from .specs import Offers, PackageError, upstream

# A new version of one of these restarts an engine, or parts the driver's libraries from the loaded module.
ENGINES = ("containerd", "containerd.io", "docker-ce", "docker.io", "moby-engine", "cri-o", "kubelet")
DRIVER_LIBRARIES = ("libcuda1", "libnvidia-ml*", "libnvidia-compute*", "nvidia-driver*-libs")


@dataclass(frozen=True)
class Step:
    local_repository: str = ""
    streams: Sequence[str] = ()
    first: Sequence[str] = ()
    install: Sequence[str] = ()
    install_if_offered: Sequence[str] = ()
    remove: Sequence[str] = ()
    same_version: bool = False
    same_branch: bool = False
    hold: Sequence[str] = ()
    release: Sequence[str] = ()
    keep: Sequence[str] = ()
    hint: str = ""
    only: Sequence[Mapping[str, Any]] = ()

    def choose(self, optional: Sequence[str], offers: Offers) -> tuple[dict[str, str], list[str]]:
        """The version for each name, and the specifications that nothing fits."""
        choices = {spec: specs.choose(spec, offers) for spec in (*optional, *self.install)}
        lacking = [spec for spec in self.install if not choices[spec]]
        if not (self.same_version and self.install) or lacking:
            return dict(filter(None, choices.values())), lacking
        together = specs.choose_together(self.install, offers)
        if not together:
            return {}, list(self.install)
        # An optional package that is asked for at the set's version belongs to the set, and must not be newer than it.
        asked = re.compile(rf"={re.escape(specs.alternatives(self.install[0])[0][1])}(?=\||$)")
        found = f"={upstream(next(iter(together.values())))}"
        others = [specs.choose(asked.sub(found, spec), offers) for spec in optional]
        return {**dict(filter(None, others)), **together}, []


def manager_of(machine: Machine, lock_timeout: float = 300, policy: Policy | None = None) -> Manager:
    """By the distribution, since a host can have another's tools as well."""
    system = distribution(machine)
    if system["family"] == "debian":
        return Apt(machine, lock_timeout, policy)
    if system["family"] == "el":
        return (Dnf if machine.which("dnf") else Yum)(machine, lock_timeout, policy)
    raise PackageError(f"Packages are managed only with apt, dnf and yum, and this host runs {system['id']}.")


def perform(manager: Manager, step: Step, check_mode: bool) -> dict[str, Any]:
    finished = manager.machine.exists(apt_unfinished.RECORD) and (check_mode or manager.finish())
    before, held = manager.installed(), manager.held()
    enabled = [":".join(stream) for stream in manager.streams().items()]
    # A bundle holds the packages of one stream, and no module metadata.
    streams = [] if step.only else [stream for stream in step.streams if stream not in enabled]
    first, install = _unmet(step.first, before), _unmet(step.install, before)
    if step.same_version and (install or not specs.are_together(step.install, before)):
        install = list(step.install)
    optional = _unmet(step.install_if_offered, before)
    result: dict[str, Any] = {"installed": {}, "removed": [], "lacking": [], "streams": streams}
    remove = [name for name in specs.select(step.remove, before) if name not in specs.names(step.install)]
    has_work = bool(first or install or optional or remove)
    if step.local_repository:
        _add_local_repository(manager, step.local_repository, result, check_mode)

    with ExitStack() as stack:
        if streams or has_work:
            if step.only or check_mode:
                stack.enter_context(manager.only(step.only) if step.only else manager.scratch())
            if step.only or check_mode or step.local_repository:
                manager.refresh()
        if streams:
            stack.enter_context(manager.enable(streams, for_real=not check_mode))
        try:
            _install(manager, Step(install=first, hint=step.hint), [], result, check_mode)
            _install(manager, replace(step, install=install, remove=remove), optional, result, check_mode)
        finally:
            # apt drops the hold of a package that it changes.
            if has_work and manager.policy.may_change_held and not check_mode:
                dropped = sorted(set(held) & set(manager.installed()) - set(manager.held()))
                if dropped:
                    manager.hold(dropped)

    present = {*before, *result["installed"]} - set(result["removed"])
    releasing = specs.select(step.release, held)
    result["released"] = releasing
    result["held"] = [name for name in specs.select(step.hold, present) if name not in (*held, *releasing)]
    if (result["held"] or releasing) and not check_mode:
        origin.note_holds(manager.machine, result["held"], releasing)
    if result["held"] and not check_mode:
        manager.hold(result["held"])
    # On rpm hosts the hold of a package that is gone would keep it from coming back.
    stale = [name for name in result["removed"] if name in held and manager.name != "apt"]
    if (releasing or stale) and not check_mode:
        manager.release([*releasing, *stale])
    changed = finished or any(result[key] for key in ("installed", "removed", "held", "released", "streams"))
    return {**result, "changed": changed, "errors": manager.errors}


def look_up(manager: Manager, wanted: Sequence[str]) -> dict[str, dict[str, Any]]:
    offers = manager.offers(specs.names(wanted))
    if not manager.fresh and not all(specs.choose(spec, offers) for spec in wanted):
        manager.refresh()
        return manager.offers(specs.names(wanted))
    return offers


def not_on_offer(manager: Manager, lacking: Sequence[str], offers: Offers, hint: str) -> PackageError:
    known = [name for name in specs.names(lacking) if offers[name]["versions"]]
    others = "".join(f" On offer: {name} {', '.join(offers[name]['versions'][:8])}." for name in known[:4])
    together = " at one version" if all(specs.choose(spec, offers) for spec in lacking) else ""
    hidden = manager.why_hidden(specs.names(lacking))
    message = f"No package source offers {', '.join(lacking)}{together}.{others}{hidden}"
    return PackageError(f"{message} {hint}".rstrip() + manager.complaints(), lacking=list(lacking))


def _add_local_repository(manager: Manager, file: str, result: dict[str, Any], check_mode: bool) -> None:
    identity = manager.identify(file)
    if identity.status:
        if check_mode and not os.path.exists(file):  # an earlier task would have brought it
            result["installed"][os.path.basename(file)] = ""
            return
        raise PackageError(f"{file} is no package for {manager.name}: {one_line(identity.errors)}")
    name, version = identity.text.split()
    if not specs.is_met(f"{name}={version}", manager.installed()):
        result["installed"][name] = version
        if not check_mode:
            with origin.noting(manager, [name]):
                manager.install_file(file)
    if not check_mode:
        manager.trust_local_repository(name)


def _unmet(wanted: Sequence[str], installed: specs.Installed) -> list[str]:
    return [spec for spec in wanted if not specs.is_met(spec, installed)]


def _install(manager: Manager, step: Step, optional: Sequence[str], result: dict[str, Any], check_mode: bool) -> None:
    if not (step.install or optional or step.remove):
        return
    offers = look_up(manager, step.install)
    offers.update(manager.offers(specs.names(optional)))
    versions, lacking = step.choose(optional, offers)
    if lacking and not check_mode:
        raise not_on_offer(manager, lacking, offers, step.hint)
    if check_mode and (lacking or result["streams"] or result["installed"]):
        # The sources, streams and pins that decide the outcome are not in place.
        result["lacking"] += lacking
        result["installed"].update(versions, **dict(specs.alternatives(spec)[0] for spec in lacking))
        return
    if not (versions or step.remove):
        return
    shared = [versions[name] for name in specs.names(step.install) if name in versions and step.same_version]
    try:
        with manager.preferring(shared[0]) if shared else nullcontext():
            _transact(manager, step, versions, result, check_mode)
    except StaleIndex:
        if manager.fresh:
            raise
        manager.refresh()
        _install(manager, step, optional, result, check_mode)


def _transact(manager: Manager, step: Step, versions: dict[str, str], result: dict[str, Any], check_mode: bool) -> None:
    try:
        transaction = manager.preview(versions, step.remove)
    except PackageError as error:
        if not check_mode:
            raise type(error)(f"{error} {step.hint}".rstrip(), **error.details) from None
        result["installed"].update(versions)
        manager.errors = f"{manager.errors} {error}".strip()
        return
    if step.same_branch and step.install:
        _refuse_successor(versions[next(name for name in specs.names(step.install) if name in versions)], transaction)
    _refuse_harm(manager, list(versions), step, transaction)
    if check_mode:
        result["installed"].update(versions)
        result["removed"] += transaction.removed
        return
    before = manager.installed()
    with origin.noting(manager, transaction.touched), _kept(manager.machine, step.keep):
        manager.commit(transaction)
    after = manager.installed()
    result["installed"].update((name, found[0]) for name, found in after.items() if found != before.get(name))
    result["removed"] += sorted(set(before) - set(after))
    absent = _unmet([f"{name}={version}" for name, version in versions.items()], after)
    if absent:
        raise PackageError(f"{manager.name} reported success, but {', '.join(absent)} is not installed.")


@contextmanager
def _kept(machine: Machine, names: Sequence[str]) -> Iterator[None]:
    files = {path: (path.read_bytes(), path.stat().st_mode) for path in map(machine.path, names) if path.is_file()}
    try:
        yield
    finally:
        for path, (content, mode) in files.items():
            if not path.exists() or path.read_bytes() != content:
                atomic.write(path.resolve(), content, mode)


def _refuse_successor(version: str, transaction: Transaction) -> None:
    """Ubuntu keeps the names and the version of an ended branch, on empty packages that pull in the next."""
    branch = upstream(version).partition(".")[0]
    for other in re.findall(r"^libnvidia-compute-(\d+)", "\n".join(transaction.touched), re.MULTILINE):
        if other != branch:
            raise PackageError(
                f"The packages of driver {branch} only pull in driver {other}, as that branch has ended, so they were "
                f"not installed. Set nvidia_driver_branch to {other} if it runs the GPUs, or nvidia_driver_source to "
                "nvidia."
            )


def _refuse_harm(manager: Manager, asked: Sequence[str], step: Step, transaction: Transaction) -> None:
    touched, removed = transaction.touched, transaction.removed
    victims = sorted(set(removed) - set(specs.select([*step.remove, *manager.policy.may_remove], removed)))
    if victims:
        raise PackageError(
            f"Installing {', '.join(asked)} would remove {', '.join(victims)}, so nothing was installed. "
            "Remove them yourself if they are not needed, and run again."
        )
    held = [] if manager.policy.may_change_held else sorted({*touched, *removed} & set(manager.held()))
    if held:
        raise PackageError(
            f"Installing {', '.join(asked)} would change {', '.join(held)}, which the host holds. "
            "Lift the hold, or ask for the version that is installed."
        )
    guarded = ENGINES if step.same_version else (*ENGINES, *DRIVER_LIBRARIES)
    in_use = [] if manager.policy.may_change_held else specs.select(guarded, set(touched) - set(asked))
    in_use = sorted(set(in_use) & set(manager.installed())) if in_use else []
    if in_use:
        raise PackageError(
            f"Installing {', '.join(asked)} would upgrade {', '.join(in_use)}, which jobs may be using, so nothing was "
            "installed. Upgrade that yourself at a good time, and run again."
        )
