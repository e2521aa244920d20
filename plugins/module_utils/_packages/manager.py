"""What apt, dnf and yum have in common, as far as the roles need them."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ContextManager, Iterable, Mapping, Sequence

from .._host.machine import Machine, Output, attempts
from .specs import PackageError

INDEX_TIMEOUT = 900
# DKMS builds for every installed kernel, and a killed package manager leaves a broken host.
INSTALL_TIMEOUT = 4 * 3600
LOCKED = re.compile(
    r"Could not get lock|locked by another process|already locked by|another copy is running"
    r"|can't create transaction lock.*temporarily"
)


@dataclass(frozen=True)
class Policy:
    may_remove: Sequence[str] = ()
    may_change_held: bool = False
    start_services: bool = True


@dataclass(frozen=True)
class Transaction:
    command: list[str]
    # What it installs, upgrades or downgrades.
    touched: list[str]
    removed: list[str]


class StaleIndex(PackageError):
    """A package could not be downloaded, which a fresh index may fix."""


class Manager(ABC):
    name: str

    def __init__(self, machine: Machine, lock_timeout: float = 300, policy: Policy | None = None) -> None:
        self.machine, self.lock_timeout, self.policy = machine, lock_timeout, policy or Policy()
        self.options: list[str] = []
        # What the manager last said about sources that failed. One that is not needed may.
        self.errors = ""
        # The same in full, from the last refresh.
        self.failures = ""
        self.fresh = self.offline = False

    @abstractmethod
    def installed(self) -> dict[str, list[str]]:
        """Each package's versions, newest first."""

    @abstractmethod
    def held(self) -> list[str]: ...

    @abstractmethod
    def hold(self, names: Sequence[str]) -> None: ...

    @abstractmethod
    def release(self, names: Sequence[str]) -> None: ...

    @abstractmethod
    def refresh(self) -> None: ...

    @abstractmethod
    def offers(self, names: Sequence[str]) -> dict[str, dict[str, Any]]: ...

    @abstractmethod
    def downloadable(self, names: Sequence[str]) -> dict[str, list[str]]:
        """The versions that a source has. `offers` also lists one that is only installed."""

    @abstractmethod
    def preview(self, versions: Mapping[str, str], remove: Sequence[str]) -> Transaction: ...

    @abstractmethod
    def commit(self, transaction: Transaction) -> None: ...

    @abstractmethod
    def identify(self, file: str) -> Output:
        """Has a package file's name and version printed."""

    @abstractmethod
    def install_file(self, file: str) -> None: ...

    @abstractmethod
    def proxy(self) -> str:
        """The proxy in force and where it is set, or nothing."""

    @abstractmethod
    def scratch(self, files: Mapping[str, str] | None = None) -> ContextManager[None]:
        """Meanwhile the index is in a temporary folder, and the source files of these names have these texts."""

    @abstractmethod
    def only(self, repositories: Sequence[Mapping[str, Any]]) -> ContextManager[None]:
        """Meanwhile these are the only sources, reached without a proxy."""

    def finish(self) -> bool:
        """Settles a transaction of ours that was killed, and says whether there was one. Only apt's are recorded."""
        return False

    def trust_local_repository(self, name: str) -> None:  # noqa: B027
        """An rpm repository's file names its key."""

    def preferring(self, version: str) -> ContextManager[None]:
        """Meanwhile dependencies from NVIDIA are taken at this version. dnf and yum find it by themselves."""
        return nullcontext()

    def show_all_streams(self) -> None:  # noqa: B027
        """From now on the packages of streams that are not enabled are on offer too."""

    def streams(self) -> dict[str, str]:
        return {}

    def enable(self, streams: Sequence[str], for_real: bool) -> ContextManager[None]:
        raise PackageError(f"{self.name} has no module streams, but {', '.join(streams)} is asked for.")

    def why_hidden(self, names: Sequence[str]) -> str:
        """A setting of the host that keeps these from being on offer."""
        return ""

    def complaints(self) -> str:
        proxy = self.proxy() if self.errors else ""
        through = f" It goes through the proxy {proxy}: check that the proxy answers." if proxy else ""
        return f" {self.name} said: {self.errors}{through}" if self.errors else ""

    def run(
        self, *command: str, timeout: float = INDEX_TIMEOUT, environment: Mapping[str, str] | None = None
    ) -> Output:
        """Waits while another program has the manager's lock."""
        variables = {**(environment or {}), "PATH": f"{self.machine.search_path}:{os.environ.get('PATH', '')}"}
        for _ in attempts(self.lock_timeout, 1):
            output = self.machine.run(*command, timeout=timeout, environment=variables)
            if not (output.status and LOCKED.search(output.errors + output.text)):
                return output
        raise PackageError(
            f"{self.name} stayed locked for {self.lock_timeout:g} s. Run again when the other program has ended. "
            + one_line(output.errors or output.text)
        )


def lay_over(sources: Iterable[Path], files: Mapping[str, str], folder: Path) -> None:
    """Fills `folder` with links to the host's source files, and with `files` in place of those of their names."""
    texts = {os.path.basename(name): text for name, text in files.items()}
    for path in sources:
        if path.name not in texts:
            (folder / path.name).symlink_to(path)
    for name, text in texts.items():
        (folder / name).write_text(text)


def one_line(text: str) -> str:
    """The end of a program's output, where its verdict is, without the passwords in its URLs."""
    text = re.sub(r"(://[^/\s:@]*:)[^/\s]*@", r"\1***@", " ".join(text.split()))
    # In a trial the host's files are read through links in a temporary folder.
    text = re.sub(r"[\w./-]*/gpuslice-apt-\w+/sources/", "/etc/apt/sources.list.d/", text)
    return re.sub(r"[\w./-]*/gpuslice-rpm-\w+/sources/", "/etc/yum.repos.d/", text)[-2000:]


def proxy_of_environment() -> str:
    names = [name for name in ("https_proxy", "http_proxy", "HTTPS_PROXY", "all_proxy") if os.environ.get(name)]
    return f"{one_line(os.environ[names[0]])} (the variable {names[0]})" if names else ""
