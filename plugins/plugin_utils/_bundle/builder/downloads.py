"""Downloads into a cache that is keyed by content. They show progress, and are retried and resumed."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import http.client
import os
import re
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Callable, Iterable, Sequence
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from ansible.module_utils.urls import ConnectionError as UrlError
from ansible.module_utils.urls import Request, make_context

from ....module_utils._bundle.manifest import size_text
from .programs import BuildError, public

CHUNK = 1 << 20
CONNECTIONS = 4
# Tries in a row that bring no new byte. A link that drops often but moves forward is never given up on.
TRIES = 5
TIMEOUT_SECONDS = 60
REPORT_SECONDS = 3
_PASSING = (408, 425, 429, 500, 502, 503, 504)

Say = Callable[[str], None]


class Absent(BuildError):
    """The source answers, and does not have the file."""


@dataclass(frozen=True)
class Download:
    url: str
    # "ALGORITHM:HEX". Without one the file is fetched each time, since nothing says that the cached one is current.
    checksum: str = ""
    size: int = 0
    label: str = ""


@dataclass(frozen=True)
class Access:
    """What the URLs that start with `prefix` need. A password in it is sent to those URLs only."""

    prefix: str
    client_certificate: str = ""
    client_key: str = ""
    ca: str = ""


def digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


class Downloader:
    def __init__(self, cache: Path, say: Say, access: Iterable[Access] = (), pause: float = 1.0) -> None:
        self.cache, self.say, self.access, self._pause = cache, say, list(access), pause
        self._lock = threading.Lock()
        self._done: dict[Download, int] = {}
        self._title, self._total, self._reported = "", 0, 0.0
        self._stopping = threading.Event()

    def one(self, download: Download) -> Path:
        return self.all(download.label or public(download.url), [download])[0]

    def has(self, sha256: str) -> bool:
        return (self.cache / f"sha256-{sha256}").exists()

    def exists(self, url: str) -> bool:
        try:
            self.one(Download(url))
        except Absent:
            return False
        return True

    def all(self, title: str, downloads: Sequence[Download]) -> list[Path]:
        """The files in the cache, in the order asked. The error names every one that could not be had."""
        self.cache.mkdir(parents=True, exist_ok=True)
        self._title, self._done, self._reported = title, {}, time.monotonic()
        self._total = sum(download.size for download in set(downloads))
        self._stopping.clear()
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            try:
                futures = {download: pool.submit(self._fetch, download) for download in dict.fromkeys(downloads)}
                errors = [error for future in futures.values() if (error := future.exception())]
            finally:
                self._stopping.set()
        for error in errors:
            if not isinstance(error, BuildError):
                raise error
        if errors:
            raise errors[0] if len(errors) == 1 else BuildError("\n".join(filter(None, map(str, errors))))
        if len(futures) > 1:
            cached = sum(not future.result()[1] for future in futures.values())
            self.say(f"{title}: {len(futures)} files, {size_text(sum(self._done.values()))}, {cached} from the cache")
        return [futures[download].result()[0] for download in downloads]

    def _fetch(self, download: Download) -> tuple[Path, bool]:
        if not re.fullmatch("(sha(1|224|256|384|512):[0-9a-f]+)?", download.checksum):
            raise BuildError(f"{_named(download)} has {download.checksum!r}, which is no checksum like sha256:HEX.")
        algorithm, _, wanted = download.checksum.partition(":")
        key = f"{algorithm}-{wanted}" if wanted else f"url-{hashlib.sha256(download.url.encode()).hexdigest()}"
        path, partial = self.cache / key, self.cache / f"{key}.partial"
        with open(self.cache / f"{key}.lock", "w") as lock:
            # Two builds may share the cache.
            fcntl.flock(lock, fcntl.LOCK_EX)
            if wanted and path.exists() and digest(path, algorithm) == wanted:
                self._advance(download, path.stat().st_size)
                return path, False
            if not wanted:
                partial.unlink(missing_ok=True)
            # What an earlier run left may be the start of another file, so one mismatch earns a clean try.
            for _ in range(2):
                self._transfer(download, partial)
                found = digest(partial, algorithm or "sha256")
                if found == wanted or not wanted:
                    # Under its SHA-256 too, where a build from the manifest looks for it.
                    twin = self.cache / f"sha256-{found if algorithm in ('', 'sha256') else digest(partial)}"
                    if twin != path and not twin.exists():
                        os.link(partial, twin)
                    partial.replace(path)
                    partial.unlink(missing_ok=True)
                    return path, True
                partial.unlink()
        raise BuildError(
            f"{_named(download)} has the {algorithm} {found}, not {wanted}. The source has changed it, "
            "or a proxy has: try again later, or name another mirror."
        )

    def _transfer(self, download: Download, partial: Path) -> None:
        failures, furthest = 0, partial.stat().st_size if partial.exists() else 0
        while not self._stopping.is_set():
            with partial.open("ab") as file:
                try:
                    return self._append(download, file)
                except HTTPError as error:
                    if error.code == 416:  # the partial file is whole, or too long: its checksum will tell
                        return None
                    if error.code not in _PASSING:
                        raise _refusal(download, error.code) from None
                    cause: Exception = error
                except (OSError, http.client.HTTPException, UrlError) as error:
                    cause = error
                size = file.tell()
            failures, furthest = (1 if size > furthest else failures + 1), max(size, furthest)
            if failures == TRIES or isinstance(getattr(cause, "reason", None), ssl.SSLCertVerificationError):
                # Hundreds of files from one dead source would each wait out their tries.
                self._stopping.set()
                raise BuildError(
                    f"{_named(download)} could not be downloaded: {cause}. Check the network, https_proxy and the "
                    "system's CAs, then run again: what has arrived is kept."
                )
            self.say(f"{_named(download)}: {cause}; going on from {size_text(size)}")
            self._stopping.wait(self._pause * 2 ** (failures - 1))
        raise BuildError("")

    def _append(self, download: Download, file: BinaryIO) -> None:
        with self._open(download, file.tell()) as response:
            if getattr(response, "status", None) != 206:
                file.seek(0)
                file.truncate()
            length = getattr(response, "headers", {}).get("Content-Length")
            end = file.tell() + int(length) if length else download.size
            while chunk := response.read1(CHUNK):
                try:
                    file.write(chunk)
                except OSError as error:
                    raise BuildError(f"{self.cache} can't be written: {error}. Set bundle_cache.") from None
                self._advance(download, file.tell())
                if self._stopping.is_set():
                    raise BuildError("")
        if file.tell() < end:
            raise ConnectionError("the connection closed early")

    def _open(self, download: Download, start: int) -> Any:
        url = download.url
        if "://" not in url or url.startswith("file:"):
            try:
                return open(unquote(urlsplit(url).path) if url.startswith("file:") else url, "rb")
            except OSError as error:
                raise Absent(f"{_named(download)} can't be read: {error.strerror}.") from None
        fitting = [entry for entry in self.access if public(url).startswith(public(entry.prefix).rstrip("/") + "/")]
        access = max(fitting, key=lambda entry: len(public(entry.prefix)), default=Access(""))
        account = urlsplit(url if urlsplit(url).username else access.prefix)
        return Request().open(
            "GET",
            public(url),
            headers={"Range": f"bytes={start}-"} if start else {},
            url_username=unquote(account.username) if account.username else None,
            url_password=unquote(account.password or ""),
            force_basic_auth=bool(account.username),
            unredirected_headers=["Authorization"],
            context=_tls(access.ca, access.client_certificate, access.client_key),
            decompress=False,
            timeout=TIMEOUT_SECONDS,
        )

    def _advance(self, download: Download, size: int) -> None:
        with self._lock:
            self._done[download] = size
            if time.monotonic() - self._reported >= REPORT_SECONDS:
                self._reported, done = time.monotonic(), sum(self._done.values())
                share = (
                    f" of {size_text(self._total)} ({done * 100 // self._total}%)" if self._total >= done > 0 else ""
                )
                self.say(f"{self._title}: {size_text(done)}{share}")


@functools.lru_cache(maxsize=None)
def _tls(ca: str, certificate: str, key: str) -> Any:
    """Reading the system's CAs takes longer than most packages do."""
    return make_context(cafile=ca or None, client_cert=certificate or None, client_key=key or None)


def _named(download: Download) -> str:
    return public(f"{download.label} ({download.url})" if download.label else download.url)


def _refusal(download: Download, status: int) -> BuildError:
    if status in (404, 410):
        return Absent(f"{_named(download)} is not at its source, and not in the cache.")
    # Object stores answer 403 for what they lack.
    kind = Absent if status == 403 else BuildError
    return kind(f"{_named(download)} was refused with HTTP status {status}. Check the user and password in its URL.")
