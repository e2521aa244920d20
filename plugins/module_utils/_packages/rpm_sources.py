"""The repository files of dnf and yum, and dnf's module streams."""

from __future__ import annotations

import re

from .._host.machine import Machine
from .._host.snapshot import RpmSource as Source

FOLDER = "/etc/yum.repos.d"
STREAMS = "/etc/dnf/modules.d"


def read(machine: Machine) -> list[Source]:
    return [source for name in machine.glob(f"{FOLDER}/*.repo") for source in parse(name, machine.text(name))]


def parse(file: str, text: str) -> list[Source]:
    sources = []
    for name, fields in sections(text).items():
        places = " ".join(fields.get(key, "") for key in ("baseurl", "mirrorlist", "metalink")).replace(",", " ")
        urls = [without_login(url).rstrip("/") for url in places.split()]
        enabled = fields.get("enabled", "1").lower() not in ("0", "no", "false", "off")
        sources.append(Source(file=file, id=name, enabled=enabled, urls=urls))
    return sources


def problems(machine: Machine) -> list[str]:
    """The first line of each file that keeps dnf from reading it, and yum from running at all."""
    found = []
    for name in machine.glob(f"{FOLDER}/*.repo"):
        in_section = in_value = False
        for number, line in enumerate(machine.text(name).splitlines(), 1):
            text = line.strip()
            if not text or text[0] in "#;" or (in_value and line[0] in " \t"):
                continue
            is_header = bool(re.match(r"\[[^]]+\]", text))
            in_section, in_value = in_section or is_header, not is_header
            if not is_header and not (in_section and "=" in text):
                cause = "is not of the form key=value" if in_section else "comes before any [repository] line"
                found.append(f"{name}, line {number}, {cause}. Fix the file, or move it out of {FOLDER}.")
                break
    return found


def streams(machine: Machine) -> dict[str, str]:
    """The enabled stream of each module that has one."""
    modules = [
        module for name in machine.glob(f"{STREAMS}/*.module") for module in sections(machine.text(name)).items()
    ]
    return {name: fields.get("stream", "") for name, fields in modules if fields.get("state") == "enabled"}


def sections(text: str) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    fields: dict[str, str] = {}
    key = ""
    for line in text.splitlines():
        header = re.match(r"\s*\[([^]]+)\]", line)
        if not line.strip() or line.strip()[0] in "#;":
            continue
        if key and line[0] in " \t":
            fields[key] += f" {line.strip()}"
        elif header:
            fields, key = found.setdefault(header[1].strip(), {}), ""
        elif "=" in line:
            key, _, value = (part.strip() for part in line.partition("="))
            fields[key] = value
    return found


def without_login(url: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", url)
