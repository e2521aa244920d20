"""apt and dpkg, through their commands: their Python bindings exist only for the distribution's own Python."""

from __future__ import annotations

import os
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from .._host import atomic
from .._host.machine import Machine, Output
from . import apt_unfinished, locks
from .manager import INSTALL_TIMEOUT, Manager, StaleIndex, Transaction, lay_over, one_line, proxy_of_environment
from .specs import PackageError, upstream

# A dead source of the host's own must not stall the run for long.
PATIENCE = ("-o", "Acquire::Retries=1", "-o", "Acquire::http::Timeout=20")
# A file that the operator has edited, such as nvidia-docker2's daemon.json, stays.
KEEP_EDITS = ("-o", "Dpkg::Options::=--force-confdef", "-o", "Dpkg::Options::=--force-confold")
QUIETLY = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1", "APT_LISTCHANGES_FRONTEND": "none"}
OWN_INDEX = """\
Dir::State::lists "{folder}/lists";
Dir::Cache::pkgcache "{folder}/pkgcache.bin";
Dir::Cache::srcpkgcache "{folder}/srcpkgcache.bin";
Dir::Etc::sourceparts "{folder}/sources";
Dir::Log::Planner "";
Acquire::Languages "none";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""
# A bundle is used long after it was made, on hosts whose clocks nothing sets.
BUNDLE = """\
Types: deb
URIs: {url}
Suites: {suite}
Components: {components}
Signed-By: {key}
Check-Valid-Until: no
Check-Date: no
"""
PREFERENCE = "Package: /nvidia|cuda|^libnv|^libxnv/\nPin: version /^([0-9]+:)?{version}/\nPin-Priority: {priority}\n"
POLICY = "/usr/sbin/policy-rc.d"
_THEIR_POLICY = f"{POLICY}.gpuslice"
# Left behind by a killed run, it does what the host did before.
NO_START = f"""\
#!/bin/sh
[ -z "$GPUSLICE_NO_START" ] || exit 101
[ ! -x {POLICY}.gpuslice ] || exec {POLICY}.gpuslice "$@"
"""


def database(machine: Machine) -> tuple[dict[str, list[str]], list[str]]:
    """The installed packages with their versions, and the held ones."""
    listing = machine.run("dpkg-query", "--show", "--showformat=${Package} ${Version} ${Status}\\n")
    rows = [row for row in map(str.split, listing.text.splitlines()) if len(row) == 5]
    rows = [row for row in rows if row[4] in ("installed", "triggers-pending", "triggers-awaited")]
    return {row[0]: [row[1]] for row in rows}, sorted({row[0] for row in rows if row[2] == "hold"})


def parse_policy(text: str) -> dict[str, dict[str, Any]]:
    """Each package's candidate and its versions, by pin and then newest first, without those that a pin forbids."""
    packages = {}
    for name, body in re.findall(r"^(\S+):\n((?: .*\n?)*)", text, re.MULTILINE):
        candidate = re.search(r"Candidate: (\S+)", body)
        versions = re.findall(r"^(?: {5}| \*\*\* )(\S+) (-?\d+)", body, re.MULTILINE)
        versions.sort(key=lambda row: -int(row[1]))
        packages[name] = {
            "candidate": candidate[1] if candidate and candidate[1] != "(none)" else None,
            "versions": [version for version, priority in versions if int(priority) > 0],
        }
    return packages


class Apt(Manager):
    name = "apt"

    def installed(self) -> dict[str, list[str]]:
        return database(self.machine)[0]

    def held(self) -> list[str]:
        return database(self.machine)[1]

    def hold(self, names: Sequence[str]) -> None:
        self._mark("hold", names)

    def release(self, names: Sequence[str]) -> None:
        self._mark("unhold", names)

    def refresh(self) -> None:
        update = self._get("update")
        failed = update.status or re.search("Failed to fetch|GPG error|signature verification", update.errors)
        self.errors, self.fresh = one_line(update.errors) if failed else "", True
        self.failures = update.errors if failed else ""

    def offers(self, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        if not names:
            return {}
        policy = self.run("apt-cache", *self.options, "policy", "--", *names)
        if policy.status:
            raise PackageError(f"apt cannot read its sources. Fix the file that it names: {one_line(policy.errors)}")
        found = parse_policy(policy.text)
        return {name: found.get(name, {"candidate": None, "versions": []}) for name in names}

    def downloadable(self, names: Sequence[str]) -> dict[str, list[str]]:
        listing = self.run("apt-cache", *self.options, "madison", "--", *names).text
        rows = re.findall(r"^ *([^\s:]+)\S* \| +(\S+) \|.* Packages$", listing, re.MULTILINE)
        return {name: [version for found, version in rows if found == name] for name in names}

    def preview(self, versions: Mapping[str, str], remove: Sequence[str]) -> Transaction:
        flags = ["--yes", "--allow-downgrades", "-o", "APT::Get::AutomaticRemove=false", "--no-install-recommends"]
        flags += ["--ignore-hold", "--allow-change-held-packages"] if self.policy.may_change_held else []
        flags += [f"{name}-" for name in remove]
        wanted = dict(versions)
        while True:
            command = ["install", *flags, *(f"{name}={version}" for name, version in wanted.items())]
            trial = self._get("--simulate", "--allow-change-held-packages", *command)
            # apt takes only the newest of a dependency, even where an older one is asked for by its exact version.
            exact = dict(re.findall(r"Depends: ([^\s:]+)\S* \(= (\S+)\)", trial.text)) if trial.status else {}
            if exact.keys() <= wanted.keys():
                break
            wanted = {**exact, **wanted}
        if trial.status:
            unmet = trial.text.partition(" dependencies:")[2]
            raise PackageError(f"apt cannot install {', '.join(versions)}: {one_line(unmet + trial.errors)}")
        touched = re.findall(r"^Inst ([^\s:]+)", trial.text, re.MULTILINE)
        removed = re.findall(r"^(?:Remv|Purg) ([^\s:]+)", trial.text, re.MULTILINE)
        return Transaction(command if removed else [*command, "--no-remove"], touched, removed)

    def commit(self, transaction: Transaction) -> None:
        command = ("apt-get", *self.options, "--quiet", *KEEP_EDITS, *transaction.command)
        with self._changing(transaction.touched, self.policy.start_services) as environment:
            done = self.run(*command, timeout=INSTALL_TIMEOUT, environment=environment)
        if "Failed to fetch" in done.errors and done.status:
            self.errors = one_line(done.errors)
            raise StaleIndex(f"A package could not be downloaded.{self.complaints()}")
        if done.status:
            raise PackageError(f"apt failed: {one_line(done.text[-1200:] + done.errors)}")

    def finish(self) -> bool:
        with apt_unfinished.turn(self.machine, self.lock_timeout):
            if not self.machine.exists(apt_unfinished.RECORD):
                return False
            if lock := locks.package_lock(self.machine, self.lock_timeout):
                raise PackageError(f"Process {lock['pid']} still holds {lock['file']}. Run again when it has ended.")
            record = apt_unfinished.read(self.machine)
            partial = apt_unfinished.to_take_out(record["new"], apt_unfinished.states(self.machine))
            commands = [["--remove", "--force-remove-reinstreq", *partial]] if partial else []
            with self._services_policy(record["start_services"]) as environment:
                for command in (*commands, ["--force-confdef", "--force-confold", "--configure", "--pending"]):
                    done = self.run("dpkg", *command, timeout=INSTALL_TIMEOUT, environment=environment)
                    # An upgrade may lack its dependencies, which the install that follows brings.
                    if done.status and "dependency problems - leaving unconfigured" not in done.errors:
                        raise PackageError(
                            f"An earlier run was killed while it installed packages, and dpkg can't finish: "
                            f"{one_line(done.errors)} Run `apt-get --fix-broken install`."
                        )
            self.machine.path(apt_unfinished.RECORD).unlink()
        return True

    def identify(self, file: str) -> Output:
        return self.run("dpkg-deb", "--show", "--showformat=${Package} ${Version}", file)

    def install_file(self, file: str) -> None:
        with self._changing(self.identify(file).text.split()[:1], start_services=True) as environment:
            done = self.run("dpkg", "--force-confdef", "--force-confold", "--install", file, environment=environment)
        if done.status:
            raise PackageError(f"dpkg cannot install {file}: {one_line(done.errors)}")

    def trust_local_repository(self, name: str) -> None:
        """NVIDIA's packages bring their key, and leave it to the operator to put it where apt looks."""
        for path in self.run("dpkg-query", "--listfiles", name).text.splitlines():
            stem, extension = os.path.splitext(os.path.basename(path))
            if path.startswith("/var/") and path.endswith(("-keyring.gpg", ".pub")):
                old_style = f"/etc/apt/trusted.gpg.d/gpuslice-{stem}.asc"
                target = self.machine.path(f"/usr/share/keyrings/{stem}.gpg" if extension == ".gpg" else old_style)
                atomic.write(target, self.machine.path(path).read_bytes(), 0o644)

    def proxy(self) -> str:
        settings = self.run("apt-config", *self.options, "dump").text
        found = re.search(r'^(Acquire::https?::Proxy) "(\w+://.+)";', settings, re.MULTILINE | re.IGNORECASE)
        if self.offline:
            return ""
        return f"{one_line(found[2])} ({found[1]} under /etc/apt)" if found else proxy_of_environment()

    def download(self, url: str, path: Path) -> str:
        """Through apt's proxy, credentials and certificates. Returns what went wrong."""
        helper = ("/usr/lib/apt/apt-helper", *PATIENCE, "-o", "APT::Sandbox::User=root")
        # The file method would only link to the original.
        done = self.run(*helper, "download-file", re.sub(r"^file:", "copy:", url), str(path))
        return one_line(done.errors or done.text) if done.status else ""

    @contextmanager
    def preferring(self, version: str) -> Iterator[None]:
        before = self.options
        with tempfile.TemporaryDirectory(prefix="gpuslice-apt-") as folder:
            for path in self.machine.path("/etc/apt/preferences.d").glob("*"):
                Path(folder, path.name).symlink_to(path)
            # Last, so that the host's own pins count first.
            # Only above 1000 does apt take an older version of a dependency, which a change of driver may need.
            priority = 1001 if self.policy.may_change_held else 990
            # Ubuntu and NVIDIA have packages of one name and release, and only the revision tells whose it is.
            ranks = {f"{version.rpartition(':')[2]}$": priority + 1, f"{upstream(version)}-": priority}
            pins = [
                PREFERENCE.format(version=re.sub(r"([.+])", r"[\1]", text), priority=rank)
                for text, rank in ranks.items()
            ]
            Path(folder, "zzz-gpuslice").write_text("\n".join(pins))
            self.options = [*before, "-o", f"Dir::Etc::preferencesparts={folder}"]
            try:
                yield
            finally:
                self.options = before

    @contextmanager
    def scratch(self, files: Mapping[str, str] | None = None) -> Iterator[None]:
        with self._own_index() as folder:
            lay_over(self.machine.path("/etc/apt/sources.list.d").glob("*"), files or {}, folder / "sources")
            yield

    @contextmanager
    def only(self, repositories: Sequence[Mapping[str, Any]]) -> Iterator[None]:
        with self._own_index() as folder:
            settings = ['Dir::Etc::sourcelist "/dev/null";', 'APT::Default-Release "";']
            for number, repository in enumerate(repositories):
                key, url = folder / f"{number}.asc", repository["url"]
                atomic.write(key, repository["key"].encode(), 0o644)
                host = urlsplit(url).hostname
                settings += [f'Acquire::{scheme}::Proxy::{host} "DIRECT";' for scheme in ("http", "https") if host]
                # Else apt asks the name server, which may be beyond the gap, about a host that /etc/hosts names.
                settings.append('Acquire::EnableSrvRecords "false";')
                suite, components = repository.get("suite") or "./", " ".join(repository.get("components") or ())
                text = BUNDLE.format(url=url, suite=suite, components=components, key=key)
                (folder / f"sources/{number}.sources").write_text(text)
            with (folder / "apt.conf").open("a") as config:
                config.write("\n".join(settings) + "\n")
            self.offline = True
            yield

    @contextmanager
    def _own_index(self) -> Iterator[Path]:
        before = self.options
        with tempfile.TemporaryDirectory(prefix="gpuslice-apt-") as name:
            folder = Path(name)
            (folder / "lists/partial").mkdir(parents=True)
            (folder / "sources").mkdir(mode=0o700)
            for reached_by_apts_user in (folder, folder / "lists"):
                reached_by_apts_user.chmod(0o755)
            (folder / "apt.conf").write_text(OWN_INDEX.format(folder=folder))
            self.options, self.fresh = ["-c", str(folder / "apt.conf")], False
            try:
                yield folder
            finally:
                self.options, self.fresh = before, False

    @contextmanager
    def _changing(self, touched: Sequence[str], start_services: bool) -> Iterator[dict[str, str]]:
        with apt_unfinished.turn(self.machine, self.lock_timeout):
            new = sorted(set(touched) - set(apt_unfinished.states(self.machine)))
            with apt_unfinished.recorded(self.machine, {"new": new, "start_services": start_services}):  # noqa: SIM117
                with self._services_policy(start_services) as environment:
                    yield environment

    @contextmanager
    def _services_policy(self, start_services: bool) -> Iterator[dict[str, str]]:
        if start_services:
            yield QUIETLY
            return
        policy = self.machine.path(POLICY)
        if os.path.lexists(policy) and self.machine.text(POLICY) != NO_START:
            policy.rename(self.machine.path(_THEIR_POLICY))
        atomic.write(policy, NO_START.encode(), 0o755)
        try:
            yield {**QUIETLY, "GPUSLICE_NO_START": "1"}
        finally:
            restore_policy(self.machine)

    def _get(self, *arguments: str) -> Output:
        return self.run("apt-get", *self.options, *PATIENCE, "--quiet", *arguments)

    def _mark(self, verb: str, names: Sequence[str]) -> None:
        # Without the sources, so that a broken one does not matter.
        alone = ("-o", "Dir::Etc::sourcelist=/dev/null", "-o", "Dir::Etc::sourceparts=-", "-o", "APT::Default-Release=")
        uncached = ("-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache=")
        done = self.run("apt-mark", *alone, *uncached, verb, *names)
        if done.status:
            raise PackageError(f"apt cannot {verb} {', '.join(names)}: {one_line(done.errors)}")


def restore_policy(machine: Machine) -> None:
    """Takes our policy-rc.d away, and puts back the host's own if it had one."""
    policy, theirs = machine.path(POLICY), machine.path(_THEIR_POLICY)
    policy.unlink()
    if os.path.lexists(theirs):
        theirs.rename(policy)
