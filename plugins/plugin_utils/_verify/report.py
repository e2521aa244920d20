"""The verification report as data, and as JUnit."""

from __future__ import annotations

from typing import Any, Mapping, Sequence
from xml.etree import ElementTree

from ...module_utils._verify.rows import FAILED, NOTHING, OK, SKIPPED
from .._common.words import plain
from .table import rows_or_absence

VERSION = 1

Report = Mapping[str, Any]


def describe_host(facts: Mapping[str, Any], visibility: Mapping[str, Any]) -> dict[str, Any]:
    """What the results of gpu_facts and gpu_visibility say of a host. Either may have failed."""
    found, daemon = facts.get("ansible_facts", {}), visibility.get("daemon") or {}
    versions = {
        **facts.get("versions", {}),
        "driver": found.get("gpu_driver_version"),
        "gpuslice": daemon.get("version"),
    }
    cards = [
        {**card, "shares": [_share(share) for share in daemon.get("shares", []) if share["card"] == card["uuid"]]}
        for card in found.get("gpu_cards", [])
    ]
    return {
        "versions": {name: one for name, one in versions.items() if one},
        "mode": daemon.get("mode"),
        "cards": cards,
    }


def _share(share: Mapping[str, Any]) -> dict[str, Any]:
    """Without its id, which for a process is the name of its folder."""
    keys = ("kind", "name", "whole", "memory_cap_mib", "used_memory_mib", "compute_cap", "used_compute")
    return {key: share[key] for key in keys}


def build(hosts: Mapping[str, tuple[Sequence[Any] | None, Mapping[str, Any] | None]], made: str) -> dict[str, Any]:
    """Takes each host's rows and description. Hosts with a failure come first."""
    listed = []
    for name, (rows, description) in hosts.items():
        checks = [{"figures": None, **row} for row in rows_or_absence(rows)]
        known = description or describe_host({}, {})
        listed.append({"name": name, **known, "counts": _counts(checks), "checks": checks})
    listed.sort(key=lambda host: not host["counts"][FAILED])
    counts = _counts([check for host in listed for check in host["checks"]])
    return {"version": VERSION, "made": made, "counts": counts, "hosts": listed}


def _counts(checks: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    return {verdict: sum(check["verdict"] == verdict for check in checks) for verdict in (OK, FAILED, SKIPPED)}


def junit(report: Report) -> str:
    """A suite for each host, a case for each check. `plain` drops the characters that XML cannot hold."""
    root = ElementTree.Element("testsuites", name="gpuslice", **_totals(report["counts"]))
    for host in report["hosts"]:
        name = plain(host["name"])
        suite = ElementTree.SubElement(root, "testsuite", _totals(host["counts"]), name=name, timestamp=report["made"])
        for check in host["checks"]:
            title = check["check"] if check["card"] == NOTHING else f"GPU {check['card']}: {check['check']}"
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=plain(title))
            found = plain(f"wanted {check['wanted']}, measured {check['measured']}")
            if check["verdict"] == FAILED:
                ElementTree.SubElement(case, "failure", message=plain(check["why"])).text = found
            elif check["verdict"] == SKIPPED:
                ElementTree.SubElement(case, "skipped", message=plain(check["why"]))
            else:
                ElementTree.SubElement(case, "system-out").text = found
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _totals(counts: Mapping[str, int]) -> dict[str, Any]:
    return {"tests": str(sum(counts.values())), "failures": str(counts[FAILED]), "skipped": str(counts[SKIPPED])}
