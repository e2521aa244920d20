"""apt's sources, in both of their formats."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote

from .._host.machine import Machine
from .._host.snapshot import AptSource as Source

# apt refuses to work at all if two entries for one repository disagree on any of these.
TRUST_OPTIONS = (
    "signed-by",
    "trusted",
    "allow-insecure",
    "allow-weak",
    "allow-downgrade-to-insecure",
    "check-valid-until",
    "valid-until-min",
    "valid-until-max",
    "check-date",
    "date-max-future",
    "inrelease-path",
)


def read(machine: Machine) -> list[Source]:
    """The enabled binary sources, each with the origin that its last downloaded index names."""
    names = ["/etc/apt/sources.list", *machine.glob("/etc/apt/sources.list.d/*")]
    # apt passes over a file with any other character in its name, such as a file manager's "x (copy).list".
    names = [name for name in names if re.fullmatch(r"[\w:-][\w.:-]*", os.path.basename(name), re.ASCII)]
    sources = [source for name in names for source in parse(name, machine.text(name))]
    releases = {unquote(os.path.basename(name)): name for name in machine.glob("/var/lib/apt/lists/*Release")}
    for source in sources:
        stem = f"{identity(source['url'])}/dists/{source['suite']}/".replace("/", "_")
        release = releases.get(f"{stem}InRelease") or releases.get(f"{stem}Release")
        origin = re.search(r"^Origin: *(.*)$", machine.text(release), re.MULTILINE) if release else None
        source["origin"] = origin[1].strip() if origin else ""
    return sources


def parse(file: str, text: str) -> list[Source]:
    if file.endswith(".list"):
        return _parse_lines(file, text)
    return _parse_stanzas(file, text) if file.endswith(".sources") else []


def identity(url: str) -> str:
    """What apt tells repositories apart by: not the scheme, and not the login."""
    return re.sub(r"^[\w+]+:(//([^/@]*@)?)?", "", url).rstrip("/")


def _source(file: str, url: str, suite: str, components: list[str], options: dict[str, str]) -> Source:
    trust = {name: value for name, value in options.items() if name in TRUST_OPTIONS}
    return Source(file=file, url=url.rstrip("/"), suite=suite, components=components, options=trust, origin="")


def _parse_lines(file: str, text: str) -> list[Source]:
    sources = []
    for line in text.splitlines():
        entry = re.fullmatch(r"deb\s+(?:\[([^]]*)\]\s*)?(\S+)\s+(\S+)(.*)", line.partition("#")[0].strip())
        if entry:
            options = dict(re.findall(r"([\w-]+)=(\S+)", entry[1] or ""))
            sources.append(_source(file, entry[2], entry[3], entry[4].split(), options))
    return sources


def _parse_stanzas(file: str, text: str) -> list[Source]:
    sources = []
    uncommented = "\n".join(line.rstrip() for line in text.splitlines() if not line.startswith("#"))
    for block in uncommented.split("\n\n"):
        pairs = re.findall(r"^([\w-]+)[ \t]*:[ \t]*(.*(?:\n[ \t].*)*)", block, re.MULTILINE)
        fields = {name.lower(): value for name, value in pairs}
        disabled = fields.get("enabled", "yes").lower() in ("no", "false", "off", "0")
        if disabled or "deb" not in fields.get("types", "").split():
            continue
        for url in fields.get("uris", "").split():
            for suite in fields.get("suites", "").split():
                sources.append(_source(file, url, suite, fields.get("components", "").split(), fields))
    return sources
