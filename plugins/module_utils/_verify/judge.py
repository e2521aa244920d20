"""Turns what NVML and the probe found into rows."""

from __future__ import annotations

from statistics import median
from typing import Any, Collection, Mapping, Sequence

from .cards import MIB, Card, Host
from .rows import NOTHING, Check, Figures, Row

Report = Mapping[str, Any]  # the probe's JSON

CONTEXT_MIB = 1024  # the most that a CUDA context may take out of a share
IN_MIG_MODE = "the GPU is in MIG mode, and is left alone"
NO_CARDS = "The host has no NVIDIA GPU on its PCI bus. Check `lspci`, or take it out of the group `gpu`."
POD_CHECK = Check(NOTHING, "pod sees", "its GPU only")
_LIBRARIES = {"nvml": "NVML", "cuda": "CUDA"}
_NOT_LOADED = "Check that the image uses glibc and that /etc/ld.so.preload in the container names libgpuslice.so."


def health_check(card: Card) -> Check:
    return Check(card.label, "health", "answers NVML")


def judge_health(host: Host) -> list[Row]:
    def judge(card: Card) -> Row:
        if host.unread:
            return health_check(card).skipped(host.unread)
        if card.problem:
            return health_check(card).failed(card.problem)
        return health_check(card).judged(card.name or NOTHING, card.damage)

    return [judge(card) for card in host.own_cards]


def host_check(card: Card) -> Check:
    return Check(card.label, "host sees", "this GPU")


def judge_host_view(card: Card, report: Report) -> Row:
    check = host_check(card)
    if card.problem:
        return check.failed(card.problem)
    if card.mig:
        return check.skipped(IN_MIG_MODE)
    for library, name in _LIBRARIES.items():
        if card.uuid not in _uuids(report, library):
            cause = report[library].get("error", "it lists other GPUs only")
            return check.failed(f"{name} on the host does not show the GPU ({cause}). Check the driver's packages.")
    return check.judged("NVML and CUDA", "")


def judge_view(check: Check, report: Report, allowed: Collection[str], memory_mib: int | None) -> Row:
    """Both libraries must show the same single GPU, one of `allowed`, at the size of the share if there is one."""
    for library, name in _LIBRARIES.items():
        seen = _uuids(report, library)
        if "error" in report[library]:
            return check.failed(f"{name} does not start inside ({report[library]['error']}). Check the toolkit.")
        if len(seen) != 1 or seen[0] not in allowed or seen != _uuids(report, "nvml"):
            fault = f"{name} shows {', '.join(seen) or 'no GPU'}, and not the granted GPU alone."
            return check.judged(_count(len(seen)), f"{fault} Check that the runtime is gpuslice-runtime.")
    return check.judged("1 GPU, CUDA starts", _size_fault(_totals(report), memory_mib) if memory_mib else "")


def judge_no_view(check: Check, report: Report) -> Row:
    seen = sorted({uuid for library in _LIBRARIES for uuid in _uuids(report, library)})
    fault = f"A container that asks for no GPU sees {', '.join(seen)}. Check the runtime's default devices."
    return check.judged(_count(len(seen)), fault if seen else "")


def judge_memory(check: Check, report: Report, cap_mib: int) -> Row:
    total, free, step, held = (report[f"{key}_bytes"] // MIB for key in ("total", "free", "step", "held"))
    refusal = report.get("refusal")
    measured = f"{total} MiB, {'full at' if refusal else 'got'} {held}"
    errors = [f"{name}: {report[key]['error']}" for key, name in _LIBRARIES.items() if "error" in report[key]]
    if held > cap_mib:
        fault = f"The memory cap is ignored: {held} MiB were allocated under a cap of {cap_mib} MiB. {_NOT_LOADED}"
    elif refusal != "CUDA_ERROR_OUT_OF_MEMORY":
        fault = f"An allocation failed with {refusal}, where the cap gives CUDA_ERROR_OUT_OF_MEMORY."
    elif errors:
        fault = f"The container can't read its GPU's size ({errors[0]})."
    elif held < max(step, free - 2 * step, cap_mib - CONTEXT_MIB):
        fault = f"Memory ran out at {held} MiB, under a cap of {cap_mib} MiB of which CUDA called {free} MiB free."
    else:
        fault = _size_fault([("CUDA", report["total_bytes"]), *_totals(report)], cap_mib)
    return check.judged(measured, fault, Figures(cap_mib, held, "MiB"))


def judge_leftover(check: Check, report: Report, left_mib: int) -> Row:
    """A container that names no cap has allocated beside a share that leaves `left_mib` of the GPU."""
    held, refusal = report["held_bytes"] // MIB, report.get("refusal")
    if held > left_mib:
        fault = f"A container that names no cap took {held} MiB, where a share left it {left_mib} MiB. {_NOT_LOADED}"
    elif refusal != "CUDA_ERROR_OUT_OF_MEMORY" or held < left_mib - CONTEXT_MIB:
        fault = f"A container that names no cap got {refusal} at {held} MiB, where {left_mib} MiB were left for it."
    else:
        fault = ""
    return check.judged(f"{'full at' if refusal else 'got'} {held}", fault)


def judge_compute(check: Check, full: Report, capped: Report, cap: int, tolerance: float) -> Row:
    """A busy CPU only ever adds time, so the best uncapped round is the truest. The cap's rounds err both ways."""
    full_ns = min(full["rounds_ns"])
    capped_ns = median(capped["rounds_ns"][1:])  # the first round spends the credit that a new share starts with
    percent = 100 * full_ns / capped_ns
    times = f"work of {full_ns / 1e9:.2f} s took {capped_ns / 1e9:.2f} s under a cap of {cap}%"
    if abs(percent - cap) <= tolerance:
        fault = ""
    elif percent > (cap + 100) / 2:
        fault = f"The compute cap is ignored: {times}. {_NOT_LOADED}"
    else:
        fault = f"The share got too {'much' if percent > cap else 'little'} of the GPU: {times}."
    return check.judged(f"{percent:.1f}%", fault, Figures(cap, round(percent, 1), "%"))


def _uuids(report: Report, library: str) -> list[str]:
    return [card["uuid"] for card in report[library]["cards"]]


def _totals(report: Report) -> list[tuple[str, int]]:
    return [(name, card["total_bytes"]) for library, name in _LIBRARIES.items() for card in report[library]["cards"]]


def _size_fault(totals: Sequence[tuple[str, int]], cap_mib: int) -> str:
    for name, total in totals:
        if total != cap_mib * MIB:
            return f"{name} reports {total // MIB} MiB under a memory cap of {cap_mib} MiB. {_NOT_LOADED}"
    return ""


def _count(cards: int) -> str:
    return {0: "no GPU", 1: "1 GPU"}.get(cards, f"{cards} GPUs")
