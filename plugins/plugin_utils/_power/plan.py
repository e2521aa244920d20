"""Decides what a POWER9 host needs.

A GPU's memory appears there as a NUMA node, which the driver must bring online itself: if udev is first, the kernel
uses that memory and CUDA cannot start.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ...module_utils._host.snapshot import Host
from ...module_utils._power.state import MARK

# V100 SXM2 with 16 and 32 GB. A POWER9 with PCIe GPUs, such as the IC922, needs nothing.
LINKED_CARDS = ("1db1", "1db5")
BLOCK_START = re.compile(r'SUBSYSTEM\s*!=\s*"memory".*GOTO\s*=\s*"([^"]+)"')
ONE_LINE = re.compile(r'SUBSYSTEM\s*==\s*"memory"')
SETS_STATE = re.compile(r'ATTR\{(state|online)\}\s*:?=\s*"|RUN\b.*\bonline.*>.*/state')
SKIPS_POWER = re.compile(r'(RESULT|CONST\{arch\})\s*==\s*"(?:[^"]*\|)?ppc64[^"]*".*GOTO')


@dataclass
class PowerPlan:
    files: list[dict[str, str]] = field(default_factory=list)
    sets_kernel: bool = False
    reboot: str = ""
    start_persistence: bool = False


def is_power9(host: Host) -> bool:
    return bool(host["power"] and host["power"]["generation"] == 9)


def plan(host: Host) -> PowerPlan:
    result, power = PowerPlan(), host["power"]
    if not (power and is_power9(host) and any(card["device_id"] in LINKED_CARDS for card in host["cards"])):
        return result
    for name, rule in power["rules"].items():
        text = without_memory_onlining(rule["text"])
        if text != rule["text"]:
            result.files.append({"path": f"/etc/udev/rules.d/{name}", "content": text})
        if text != rule["text"] or (MARK in text and rule["edited_since_boot"]):
            result.reboot = f"the host booted with a rule in {name} that brings the GPUs' memory online"
    if set(power["card_memory"].values()) == {"online"}:
        # The driver came first this time. The files see to the next boot, and jobs need not end for that.
        result.reboot = ""
    elif power["kernel_onlines"]:
        result.sets_kernel = True
        result.reboot = result.reboot or "the kernel is set to bring the GPUs' memory online itself"
    persistenced = host["units"]["nvidia-persistenced.service"]
    result.start_persistence = bool(host["driver"]["loaded"] and persistenced["exists"] and not persistenced["active"])
    return result


def without_memory_onlining(text: str) -> str:
    """A udev rules file with each rule that brings hot-added memory online on POWER commented out."""
    # A rule goes on over lines that end in a backslash.
    rules = re.findall(r"(?:.*\\\r?\n)*(?:.*\n|.+)", text)
    live = ["" if rule.lstrip().startswith("#") else re.sub(r"\\\r?\n", " ", rule) for rule in rules]
    doomed: set[int] = set()
    for start, rule in enumerate(live):
        guard = BLOCK_START.search(rule)
        if guard:
            label = re.compile(rf'LABEL\s*=\s*"{re.escape(guard[1])}"')
            end = next((number for number in range(start, len(live)) if label.search(live[number])), start)
            block = "".join(live[start:end])
            # Without its guard the rest of a block would apply to every device, so all of it goes.
            if SETS_STATE.search(block) and not SKIPS_POWER.search(block):
                doomed.update(range(start, end + 1))
        elif ONE_LINE.search(rule) and SETS_STATE.search(rule):
            doomed.add(start)
    return "".join(
        "".join(MARK + line for line in rule.splitlines(keepends=True))
        if number in doomed and live[number].strip()
        else rule
        for number, rule in enumerate(rules)
    )
