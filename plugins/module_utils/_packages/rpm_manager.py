"""yum, and what dnf shares with it, through commands: the bindings exist only for the system's own Python."""

from __future__ import annotations

import re
import tempfile
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Iterator, Mapping, Sequence

from .._host.machine import Machine, Output
from . import rpm_holds, rpm_sources
from .manager import INSTALL_TIMEOUT, Manager, StaleIndex, Transaction, lay_over, one_line, proxy_of_environment
from .specs import RPM_ARCHITECTURE, PackageError, rpm_order, select

SETTINGS = (
    "exit_on_lock=1",
    # A dead source of the host's own must neither stop nor stall the run.
    "*.skip_if_unavailable=1",
    "timeout=20",
    "retries=2",
    # Or new headers would push out an older kernel's.
    "installonly_limit=0",
    "clean_requirements_on_remove=0",
)
# The signed index has each package's digest. The packages' own signatures are their vendors'.
BUNDLE = """\
[gpuslice-bundle-{number}]
name=gpuslice-bundle-{number}
baseurl={url}
repo_gpgcheck=1
gpgcheck=0
gpgkey=file://{folder}/{number}.asc
module_hotfixes=1
proxy=_none_
"""
TROUBLE = re.compile(r"Error|Errno|error|Status code|Ignoring repositories|failed loading|Failed to")
# The last is that of an imported key.
FOREIGN = ("src", "i386", "i686", "(none)")


def database(machine: Machine) -> dict[str, list[str]]:
    """Each installed package's versions, newest first. A kernel's packages also go by name-version-release.arch."""
    listing = machine.run("rpm", "-qa", "--queryformat=%{NAME} %|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE} %{ARCH}\\n")
    return _by_name([row for row in map(str.split, listing.text.splitlines()) if len(row) == 3])


def parse_list(text: str) -> dict[str, list[str]]:
    """yum breaks a row after a long name or version."""
    rows = re.findall(r"^(\S+)\.(\w+)\s+(\S+-\S+)\s+\S+ *$", text, re.MULTILINE)
    return _by_name([(name, version, architecture) for name, architecture, version in rows])


def parse_transaction(text: str) -> tuple[list[str], list[str]]:
    """The packages that the table of a transaction installs, and those that it removes or replaces."""
    touched, removed = [], re.findall(r"^ +replacing +(\S+)\.\w+\s", text, re.MULTILINE)
    for heading, body in re.findall(r"^([A-Z][\w /]*):\n((?: .*\n)*)", text, re.MULTILINE):
        names = re.findall(r"^ (\S+)", body, re.MULTILINE)
        if heading.startswith("Removing"):
            removed += names
        elif heading.startswith(("Installing", "Upgrading", "Updating", "Downgrading")):
            touched += names
    return touched, [name for name in removed if name not in touched]


def _by_name(rows: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    found: dict[str, set[str]] = {}
    for name, version, architecture in rows:
        version = re.sub(r"^0:", "", version)
        if architecture not in FOREIGN:
            found.setdefault(name, set()).add(version)
            if name.startswith("kernel"):
                found[f"{name}-{version}.{architecture}"] = {version}
    return {name: sorted(versions, key=rpm_order, reverse=True) for name, versions in found.items()}


class Yum(Manager):
    name = "yum"
    # Or each preview leaves a file in /tmp.
    _settings: tuple[str, ...] = (*SETTINGS, "autosavets=0")
    _dead: tuple[str, ...] = ()

    @cached_property
    def _scripts(self) -> list[IO[str]]:
        return []

    @cached_property
    def _has_stale_holds(self) -> bool:
        """Our hold on a package that somebody has removed would keep it from coming back."""
        return bool(set(rpm_holds.ours(self.machine)) - set(self.installed()))

    def installed(self) -> dict[str, list[str]]:
        return database(self.machine)

    def held(self) -> list[str]:
        return rpm_holds.held(self.machine, self.installed())

    def hold(self, names: Sequence[str]) -> None:
        rpm_holds.change(self.machine, hold=names)

    def release(self, names: Sequence[str]) -> None:
        rpm_holds.change(self.machine, release=names)
        kept = select(names, self.held())
        if kept:
            raise PackageError(f"{', '.join(kept)} cannot be released.{self.why_hidden(kept)}")

    def refresh(self) -> None:
        self._dead = ()
        # --assumeyes accepts the keys that the repository files name.
        done = self._call("--assumeyes", "--setopt=*.metadata_expire=0", *self._refresh_command())
        # dnf tells of a key that it has accepted in the same place, so only complaints count as failures.
        self.failures = "\n".join(line for line in done.errors.splitlines() if done.status or TROUBLE.search(line))
        self.errors = one_line(" ".join([self.failures, *rpm_sources.problems(self.machine)]))
        self.fresh = True

    def offers(self, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        if not names:
            return {}
        listing = self._call("--assumeyes", "--showduplicates", "list", *names)
        if listing.status and "No matching Packages" not in listing.errors:
            if re.search(r"no enabled repos", listing.errors, re.IGNORECASE):
                self.errors = one_line(listing.errors)
            else:
                raise PackageError(
                    f"{self.name} cannot read its sources. Fix what it names: {one_line(listing.errors)}"
                )
        # A hold hides even the installed version from the list.
        installed, listed = self.installed(), parse_list(listing.text)
        versions = {name: {*installed.get(name, ()), *listed.get(name, ())} for name in names}
        found = {name: sorted(known, key=rpm_order, reverse=True) for name, known in versions.items() if known}
        return {name: {"candidate": found.get(name, [None])[0], "versions": found.get(name, [])} for name in names}

    def downloadable(self, names: Sequence[str]) -> dict[str, list[str]]:
        listing = self._call("--assumeyes", "--showduplicates", "list", *names).text
        listed = parse_list(listing.partition("Available Packages")[2])
        return {name: listed.get(name, []) for name in names}

    def preview(self, versions: Mapping[str, str], remove: Sequence[str]) -> Transaction:
        installed = self.installed()
        coming = {name: version for name, version in versions.items() if version not in installed.get(name, ())}
        command = self._command(coming, remove)
        trial = self._call("--assumeno", *command)
        if "Transaction Summary" not in trial.text:
            said = one_line(trial.errors or trial.text)
            raise PackageError(f"{self.name} cannot install {', '.join(versions)}: {said}")
        return Transaction(command, *parse_transaction(trial.text))

    def commit(self, transaction: Transaction) -> None:
        done = self._call("--assumeyes", *transaction.command, timeout=INSTALL_TIMEOUT)
        if "Error downloading packages" in done.errors:
            self.errors = one_line(done.errors)
            raise StaleIndex(f"A package could not be downloaded.{self.complaints()}")
        # The shell's status does not tell of a failed transaction.
        if done.status or ("shell" in transaction.command and re.search("^Error", done.errors, re.MULTILINE)):
            raise PackageError(f"{self.name} failed: {one_line(done.text[-1200:] + done.errors)}")

    def identify(self, file: str) -> Output:
        return self.run("rpm", "-qp", "--nosignature", "--queryformat=%{NAME} %{VERSION}-%{RELEASE}", file)

    def install_file(self, file: str) -> None:
        done = self.run("rpm", "--upgrade", "--oldpackage", file)
        if done.status:
            raise PackageError(f"rpm cannot install {file}: {one_line(done.errors)}")

    def proxy(self) -> str:
        file = rpm_holds.config_file(self.machine)
        proxy = rpm_sources.sections(self.machine.text(file)).get("main", {}).get("proxy", "")
        if self.offline:
            return ""
        return f"{one_line(proxy)} (proxy in {file})" if "://" in proxy else proxy_of_environment()

    def why_hidden(self, names: Sequence[str]) -> str:
        patterns = [pattern for pattern in rpm_holds.excludes(self.machine) if select([pattern], names)]
        file = rpm_holds.config_file(self.machine)
        return f" {file} excludes {' '.join(patterns)}: take that out for this run." if patterns else ""

    @contextmanager
    def scratch(self, files: Mapping[str, str] | None = None) -> Iterator[None]:
        with self._own_index() as folder:
            self.options += [f"--setopt={name}={folder}/{name}" for name in ("persistdir", *self._log_settings())]
            if files:
                self.options.append(f"--setopt=reposdir={folder}/sources")
                lay_over(self.machine.path(rpm_sources.FOLDER).glob("*.repo"), files, folder / "sources")
            yield

    @contextmanager
    def only(self, repositories: Sequence[Mapping[str, Any]]) -> Iterator[None]:
        with self._own_index() as folder:
            for number, repository in enumerate(repositories):
                (folder / f"{number}.asc").write_text(repository["key"])
                text = BUNDLE.format(number=number, url=repository["url"], folder=folder)
                (folder / f"sources/{number}.repo").write_text(text)
            # Plugins such as subscription-manager call home. The main file can hold repositories too.
            self.options += [f"--setopt=reposdir={folder}/sources", "--noplugins"]
            self.options += ["--disablerepo=*", "--enablerepo=gpuslice-bundle-*"]
            self.offline = True
            yield

    @contextmanager
    def _own_index(self) -> Iterator[Path]:
        before = self.options
        # Packages are downloaded here too, and /tmp may be memory.
        with tempfile.TemporaryDirectory(prefix="gpuslice-rpm-", dir=self.machine.path("/var/tmp")) as name:
            (Path(name) / "sources").mkdir()
            # That plugin writes to /var/cache/dnf whatever the cachedir.
            self.options = [f"--setopt=cachedir={name}/cache", "--disableplugin=generate_completion_cache"]
            self.fresh = False
            try:
                yield Path(name)
            finally:
                self.options, self.fresh = before, False

    def _log_settings(self) -> tuple[str, ...]:
        return ("logfile",)

    def _refresh_command(self) -> tuple[str, ...]:
        return ("makecache", "fast")

    def _command(self, versions: Mapping[str, str], remove: Sequence[str]) -> list[str]:
        """yum's install refuses an older version, except of a kernel's packages, which it lays side by side."""
        installed = self.installed()
        verbs: dict[str, list[str]] = {"remove": list(remove), "downgrade": [], "install": []}
        for name, version in versions.items():
            older = name in installed and rpm_order(version) < rpm_order(installed[name][0])
            verbs["downgrade" if older and name != "kernel-devel" else "install"].append(spell(name, version))
        steps = [[verb, *packages] for verb, packages in verbs.items() if packages]
        return steps[0] if len(steps) == 1 else ["shell", self._script(steps)]

    def _script(self, steps: Sequence[Sequence[str]]) -> str:
        """The only way to several verbs in one transaction."""
        self._scripts.append(tempfile.NamedTemporaryFile("w", prefix="gpuslice-rpm-"))  # noqa: SIM115
        self._scripts[-1].write("".join(f"{' '.join(step)}\n" for step in steps) + "run\n")
        self._scripts[-1].flush()
        return self._scripts[-1].name

    def _call(self, *arguments: str, timeout: float = 900) -> Output:
        options = [*(f"--setopt={setting}" for setting in self._settings), "--color=never", *self.options]
        if self.policy.may_change_held or self._has_stale_holds:
            options.append("--disableexcludes=main")
        direct = {"no_proxy": "*", "NO_PROXY": "*"} if self.offline else {}
        options += [f"--disablerepo={name}" for name in self._dead]
        output = self.run(self.name, *options, *arguments, timeout=timeout, environment=direct)
        # Each further call would wait for them again.
        for names in re.findall(r"^Ignoring repositories: (.*)", output.errors, re.MULTILINE):
            self._dead = (*self._dead, *names.split(", "))
        return output


def spell(name: str, version: str) -> str:
    return name if RPM_ARCHITECTURE.search(name) else f"{name}-{version.rpartition(':')[2]}"
