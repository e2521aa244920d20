"""Check the values of the roles' variables, for which a specification can state only a type and choices."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Callable, Iterable, Mapping

import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from gpuslice import config

from ...module_utils._host.state import parse_distribution
from ...module_utils._registry.image_layers import split_name
from .. import ROOT
from .._host.facts import load, platform
from .._inventory import inventory, spelling
from .._inventory.files import Files, Place
from .._registry import entries as registry_entries

# Names with our prefix that we set ourselves, or that only a playbook reads.
FACTS = ("gpuslice_host", "gpuslice_kubeconfig")

_CARD = re.compile(r"(0|[1-9][0-9]*|GPU-[0-9a-f][0-9a-f-]*)?", re.IGNORECASE)


def _is_image(name: str) -> bool:
    try:
        split_name(name)
    except ValueError:
        return False
    return True


def _is_address(text: str) -> bool:
    try:
        config.parse_address(text or "")
    except ValueError:
        return False
    return True


_RATIO = (
    lambda ratio: 0 < ratio <= config.MAX_OVERCOMMIT,
    f"a number above 0 and at most {config.MAX_OVERCOMMIT}, such as 1.5",
)
_AT_MOST_A_WEEK = (lambda seconds: 0 <= seconds <= 604800, "seconds, from 0 to 604800")
_FORMS = {"bool": "true or false", "int": "a whole number", "float": "a number", "str": "text", "dict": "a mapping"}
# What a value must be once it has its type, and how to say so.
_RULES: dict[str, tuple[Callable[[Any], object], str]] = {
    "gpuslice_memory_overcommit": _RATIO,
    "gpuslice_compute_overcommit": _RATIO,
    "gpuslice_watchdog_grace": (
        lambda seconds: 0 < seconds <= config.MAX_GRACE_SECONDS,
        f"seconds, above 0 and at most {config.MAX_GRACE_SECONDS}",
    ),
    "gpuslice_spill_percent": (
        lambda percent: 0 <= percent <= config.MAX_SPILL_PERCENT,
        f"a percent of the host's memory, from 0 to {config.MAX_SPILL_PERCENT}",
    ),
    "gpuslice_metrics_address": (_is_address, config.ADDRESS_FORM),
    "gpuslice_exclude_cards": (
        lambda cards: all(_CARD.fullmatch(str(card).strip()) for card in cards),
        "a list of indexes or UUIDs as `nvidia-smi -L` shows them, such as [0, 1]",
    ),
    # To Ansible a throttle of 0 is no limit.
    "gpuslice_parallel_reboots": (lambda count: count >= 1, "1 or more"),
    "gpuslice_base_image": (_is_image, "an image's name as REGISTRY/PATH:TAG, in lower case"),
    "device_plugin_nvidia_image": (_is_image, "an image's name as REGISTRY/PATH:TAG, in lower case"),
    "device_plugin_certificate_days": (lambda days: 1 <= days <= 36500, "a number of days from 1 to 36500"),
    "device_plugin_quota_card_mib": (lambda mib: 0 <= mib <= 1 << 20, "a GPU's MiB, at most 1048576, or 0"),
    "registry_images": (registry_entries.are_valid, registry_entries.FORM),
    "upgrade_batch_size": (lambda count: 1 <= count <= 1000, "a number of hosts from 1 to 1000"),
    "upgrade_drain_timeout": _AT_MOST_A_WEEK,
    "upgrade_recovery_timeout": _AT_MOST_A_WEEK,
    "verify_nvlink_errors": (lambda count: count >= 0, "0 or more"),
    "preflight_lock_timeout": (lambda seconds: 0 <= seconds <= 3600, "seconds, from 0 to 3600"),
    "registry_address": (lambda address: not address or inventory.is_host(address), inventory.HOST_FORM),
    "registry_port": (inventory.is_port, inventory.PORT_FORM),
    "registry_data_folder": (lambda folder: folder.startswith("/"), "an absolute path"),
}


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    # The values as a clean file would have them, where they differ: true for "yes", the default for null.
    cleaned: dict[str, Any] = field(default_factory=dict)
    # The default of each refused variable, with which preflight can go on to find the other problems.
    stand_ins: dict[str, Any] = field(default_factory=dict)


@lru_cache(maxsize=None)
def options() -> dict[str, Any]:
    specifications = [load(path) for path in sorted(ROOT.glob("roles/*/meta/argument_specs.yml"))]
    entries = [entry for specification in specifications for entry in specification["argument_specs"].values()]
    return {name: option for entry in entries for name, option in (entry.get("options") or {}).items()}


options()  # in Ansible's main process, which imports this module, so that no worker reads the files again


def name_problems(names: Iterable[str], files: Files) -> list[str]:
    known = {*FACTS, *options()}
    return [
        f"The variable {name}{_where(files.places(name))} is not one of ours, and would have no effect. {complaint}"
        for name in sorted(names)
        if (complaint := spelling.complaint(name, known))
    ]


def check(values: Mapping[str, Any], files: Files) -> Findings:
    """Holds each of `values` to its role's specification, and to our rule for it."""
    findings = Findings()
    for name, value in sorted(values.items()):
        option = options()[name]
        # In INI an empty value is the only way to write none.
        if value is None or (value == "" and option["type"] in ("bool", "int", "float")):
            if option.get("default") != value:
                findings.cleaned[name] = option.get("default")
            continue
        result = ArgumentSpecValidator({name: dict(option)}).validate({name: _detached(value)})
        typed = result.validated_parameters[name]
        holds, form = _RULES.get(name, (lambda _: True, ""))
        if result.error_messages or not holds(typed):
            choices = ", ".join(map(str, option.get("choices", ())))
            form = form or (f"one of {choices}" if choices else _FORMS.get(option["type"], f"a {option['type']}"))
            places = files.places(name)
            places = [place for place in places if place.typed.strip("\"'") == str(value)] or places
            shown = "not usable" if option.get("no_log") or _may_hold_secret(value) else repr(value)
            findings.problems.append(f"The variable {name}{_where(places)} is {shown}. Set it to {form}.")
        elif fault := _misread(name, value, option, files) or _platform_fault(name, typed, files):
            findings.problems.append(fault)
        else:
            if _changes_type(value, typed) and not option.get("no_log"):
                findings.cleaned[name] = typed
            continue
        findings.stand_ins[name] = option.get("default")
    return findings


def _detached(value: Any) -> Any:
    """The validator makes a deep copy, which of Ansible's lazy lists and mappings takes every variable along."""
    if isinstance(value, Mapping):
        return {key: _detached(each) for key, each in value.items()}
    return [_detached(each) for each in value] if isinstance(value, list) else value


def _changes_type(value: Any, typed: Any) -> bool:
    if isinstance(typed, float):
        return isinstance(value, str)
    return isinstance(typed, (bool, int, str)) and not isinstance(value, type(typed))


def _misread(name: str, value: Any, option: Mapping[str, Any], files: Files) -> str:
    """Without quotes, the version 1.10 is the number 1.1, and the password 0123 is 83."""
    if option["type"] != "str" or "choices" in option or not isinstance(value, (int, float)):
        return ""
    places = files.places(name)
    changed = [place for place in places if place.typed != str(value) and _reads_as(place.typed, value)]
    if not changed and not isinstance(value, bool):
        return ""
    read = "a number or a truth value" if option.get("no_log") else repr(value)
    return f"The variable {name}{_where(changed or places)} is read as {read}, not as it was typed. Put it in quotes."


def _platform_fault(name: str, overrides: Any, files: Files) -> str:
    """The facts have the same names and types on every system, so any will do."""
    try:
        if name == "gpuslice_platform":
            platform({"distribution": parse_distribution(""), "architecture": "", "kernel": ""}, overrides)
    except ValueError as error:
        return f"{str(error).rstrip('.')}{_where(files.places(name))}."
    return ""


def _reads_as(text: str, value: Any) -> bool:
    try:
        return bool(yaml.safe_load(text) == value)
    except (yaml.YAMLError, ValueError):
        return False


def _may_hold_secret(value: Any) -> bool:
    return re.search(r"://[^/\s]*@|password", str(value)) is not None


def _where(places: list[Place]) -> str:
    return f" ({'; '.join(map(str, places[:3]))}{'; and more' * (len(places) > 3)})" if places else ""
