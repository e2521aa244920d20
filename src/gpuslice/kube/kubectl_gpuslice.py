#!/usr/bin/env python3
"""List every node's GPUs, shares and free room. The commands top, cordon, drain and uncordon have their own --help."""

# This one file is copied to hosts as kubectl-gpuslice, so it imports only the standard library of Python 3.8.

from __future__ import annotations

import argparse
import json
import signal
import subprocess
import sys
import time
from typing import Any, Dict, Sequence

Json = Dict[str, Any]

REPORT_VERSION = 1
_SLOTS = "nvidia.com/gpu"
_STATES = {"memory": "takes no pod with a compute cap", "memory-compute": "takes only pods with a compute cap"}
_CORDON = "gpuslice.io/cordon."
_OLD_SECONDS = 120
_LIVE = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"
_PASSED_ON = ("kubeconfig", "context", "cluster", "user", "server", "as", "request-timeout")
_POD_LINES = r'jsonpath={range .items[*]}{.metadata.uid} {.metadata.namespace}/{.metadata.name}{"\n"}{end}'


class Failure(Exception):
    pass


def read_node(node: Json, pod_names: dict[str, str]) -> Json | None:
    """None for a node that has nothing to do with GPUs."""
    meta, status = node["metadata"], node.get("status") or {}
    text = (meta.get("annotations") or {}).get("gpuslice.io/report")
    found: Json = {"name": meta["name"], "mode": None, "note": "", "cards": [], "shares": []}
    if "gpuslice.io/node" not in (meta.get("labels") or {}):
        slots = (status.get("capacity") or {}).get(_SLOTS, "0")
        if slots != "0" and not text:
            return {**found, "note": f"Another device plugin hands out its {slots} whole GPUs."}
        if not text:
            return None
    if not text:
        return {**found, "note": "Its device plugin has not reported yet."}
    try:
        report = json.loads(text)
        if report["version"] != REPORT_VERSION:
            return {**found, "note": f"Its report has version {report['version']}. Run site.yml on all hosts."}
        if "cards" not in report:
            return {**found, "note": str(report["error"])}
        indexes = {card["uuid"]: card["index"] for card in report["cards"]}
        found.update(
            mode=report["mode"],
            cards=[_card(card, report) for card in report["cards"]],
            shares=[_share(share, indexes, pod_names) for share in report["shares"]],
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        return {**found, "note": f"Its report is unreadable ({error!r}). See the log of its device plugin."}

    ready = all(each["status"] == "True" for each in status.get("conditions") or () if each["type"] == "Ready")
    registered = (status.get("allocatable") or {}).get(_SLOTS, "0") != "0"
    empty = [card for card in found["cards"] if not (card["problem"] or card["shares"] or card["outside_memory_mib"])]
    if report.get("error"):
        found["note"] = f"It takes no new GPU pod. {report['error']}"
    elif not ready:
        found["note"] = "It is not ready, so its figures may be old."
    elif not registered and empty and found["mode"] in ("mixed", "whole"):
        found["note"] = "Its device plugin is not registered with the kubelet, so its figures may be old."
    elif (node.get("spec") or {}).get("unschedulable"):
        found["note"] = "It is cordoned."
    return found


def _card(card: Json, report: Json) -> Json:
    shares = [share for share in report["shares"] if share["card"] == card["uuid"]]
    # As gpuslice.placement.Room counts.
    memory = int(card["memory_mib"] * report["memory_overcommit"] + 1e-6) - card["outside_memory_mib"]
    compute = int(100 * report["compute_overcommit"] + 1e-6)
    closed = report.get("error") or card["unusable"] or any(share["whole"] for share in shares)
    # Pods with and without a compute cap never share a GPU.
    kinds = {"memory-compute" if share["compute"] else "memory" for share in shares if _counts(share)}
    only = None if closed else min(kinds, default=report["mode"])
    return {
        **{key: card[key] for key in ("index", "uuid", "name", "memory_mib", "outside_memory_mib")},
        "free_memory_mib": 0 if closed else max(0, memory - sum(share["memory_mib"] for share in shares)),
        "takes": only,
        "free_compute": 0
        if only in (None, "memory")
        else max(0, compute - sum(share["compute"] or 0 for share in shares)),
        "shares": len(shares),
        "problem": card["unusable"] or None,
    }


def _counts(share: Json) -> bool:
    return bool(share["pod"] and (share["compute"] or share.get("priority") != "low"))


def _share(share: Json, indexes: dict[str, int], pod_names: dict[str, str]) -> Json:
    pod = share["pod"]
    return {
        "card": indexes.get(share["card"], share["card"]),
        "pod": pod and pod_names.get(pod["uid"], pod["uid"]),
        "container": pod and pod["container"],
        **{key: share[key] for key in ("memory_mib", "compute", "whole")},
        "uncapped": bool(share.get("uncapped")),
    }


def render(nodes: Sequence[Json]) -> str:
    cards = [
        (
            node["name"],
            node["mode"],
            card["index"],
            card["name"],
            _size(card["memory_mib"]),
            _size(card["free_memory_mib"]),
            _size(card["outside_memory_mib"]),
            f"{card['free_compute']}%",
            card["shares"],
            card["problem"] or _STATES.get(card["takes"], "ok"),
        )
        for node in nodes
        for card in node["cards"]
    ]
    shares = [
        (
            node["name"],
            share["card"],
            share["pod"] or "(not a pod)",
            share["container"] or "-",
            *_caps(share),
        )
        for node in nodes
        for share in sorted(node["shares"], key=lambda share: (str(share["card"]).zfill(3), share["pod"] or ""))
    ]
    tables = [
        _table(("NODE", "MODE", "CARD", "NAME", "MEMORY", "FREE", "OUTSIDE", "FREE COMPUTE", "SHARES", "STATE"), cards),
        _table(("NODE", "CARD", "POD", "CONTAINER", "MEMORY", "COMPUTE"), shares),
        _table(("NODE", "NOTE"), [(node["name"], node["note"]) for node in nodes if node["note"]]),
    ]
    return "\n\n".join(filter(None, tables)) or "No node has GPUs."


def _caps(share: Json) -> tuple[str, str]:
    if share["uncapped"] or share["whole"]:
        return ("UNCAPPED", "UNCAPPED") if share["uncapped"] else ("whole", "whole")
    return _size(share["memory_mib"]), f"{share['compute']}%" if share["compute"] else "no cap"


def _size(mib: int | None) -> str:
    if mib is None:
        return "-"
    return f"{mib // 1024}Gi" if mib and mib % 1024 == 0 else f"{mib}Mi" if mib else "0"


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    # A node writes its own report, and must not steer the reader's terminal with it.
    lines = [header, *(["".join(c if c.isprintable() else "?" for c in str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines) if rows else ""


def _get(arguments: Sequence[str]) -> str:
    return _kubectl(["get", *arguments])


def _kubectl(arguments: Sequence[str], text: str = "") -> str:
    try:
        result = subprocess.run(["kubectl", *arguments], input=text, capture_output=True, encoding="utf-8", check=False)
    except OSError as error:
        raise Failure(f"kubectl cannot be run: {error.strerror}. Put it on the PATH.") from error
    if result.returncode:
        raise Failure(result.stderr.strip() or f"kubectl ended with status {result.returncode}.")
    return result.stdout


def _pod_names(options: Sequence[str]) -> dict[str, str]:
    """Of all namespaces, else of the user's own. Any other pod is shown by its UID."""
    for scope in (["--all-namespaces"], []):
        try:
            lines = _get(["pods", *scope, _LIVE, f"--output={_POD_LINES}", *options]).splitlines()
        except Failure:
            continue
        return {uid: name for uid, _, name in (line.partition(" ") for line in lines)}
    return {}


def _list(args: argparse.Namespace, options: Sequence[str]) -> None:
    selector = [f"--selector={args.selector}"] if args.selector else []
    try:
        listed = json.loads(_get(["nodes", "--output=json", *selector, *options, "--", *args.nodes]))
    except (Failure, ValueError) as failure:
        raise Failure(f"The nodes cannot be listed. {failure}") from failure
    pod_names = _pod_names(options)
    found = (read_node(node, pod_names) for node in listed.get("items", [listed]))
    nodes = sorted(filter(None, found), key=lambda node: node["name"])
    print(json.dumps({"version": 1, "nodes": nodes}, indent=2) if args.output else render(nodes))


def _top(args: argparse.Namespace, options: Sequence[str]) -> None:
    scope = ["--all-namespaces"] if args.all_namespaces else [f"--namespace={args.namespace}"] * bool(args.namespace)
    usages = json.loads(_get(["gpuusages.gpuslice.io", "--output=json", *scope, *options]))["items"]
    pending = json.loads(_get(["pods", "--field-selector=status.phase=Pending", "--output=json", *scope, *options]))
    shares = [row for usage in usages for row in json.loads(usage["shares"])]
    found = {
        "shares": sorted(shares, key=lambda row: (row["namespace"], row["name"], row["container"])),
        "totals": [{"namespace": usage["metadata"]["namespace"], **usage["totals"]} for usage in usages],
        "waiting": list(filter(None, map(_waiting, pending["items"]))),
    }
    print(json.dumps({"version": 1, **found}, indent=2) if args.output else render_top(found, time.time()))


def _waiting(pod: Json) -> Json | None:
    spec, status = pod["spec"], pod.get("status") or {}
    limits = [name for each in spec["containers"] for name in (each.get("resources") or {}).get("limits") or ()]
    if spec.get("schedulerName") != "gpuslice" and not {_SLOTS, "gpuslice.io/total-memory"} & set(limits):
        return None
    containers = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    causes = [each for each in status.get("conditions") or () if each["type"] == "PodScheduled"]
    causes += [each["state"]["waiting"] for each in containers if "waiting" in each["state"]]
    reason = next(filter(None, (each.get("message") or each.get("reason") for each in causes)), "No scheduler took it.")
    # The stock scheduler's words on preemption say nothing about GPUs.
    return {**{key: pod["metadata"][key] for key in ("namespace", "name")}, "reason": reason.split(" preemption:")[0]}


def render_top(found: Json, now: float) -> str:
    def percent(value: int | None, otherwise: str = "-") -> str:
        return otherwise if value is None else f"{value}%"

    def notes(row: Json) -> str:
        said = [
            now - row["time"] > _OLD_SECONDS and f"as of {_duration(now - row['time'])} ago",
            row["priority"] in ("high", "low") and f"priority {row['priority']}",
            row["spill_mib"] and f"spilled {_size(row['spilled_mib'])} of {_size(row['spill_mib'])}",
            row["refused_allocations"] and f"{row['refused_allocations']} allocation(s) refused",
        ]
        return ", ".join(str(each) for each in said if each)

    shares = [
        (
            *(row["namespace"], row["name"], row["container"], f"{row['node']}:{row['gpu']}"),
            *(_caps(row)[0], _size(row["used_memory_mib"]), _size(row["peak_memory_mib"])),
            *(_caps(row)[1], percent(row["used_compute"]), percent(row["peak_compute"])),
            "-" if row["idle_seconds"] is None else _duration(row["idle_seconds"]),
            f"{_size(row['fit_memory_mib'])} {percent(row['fit_compute'], '')}" if row["fit_memory_mib"] else "-",
            notes(row),
        )
        for row in found["shares"]
    ]
    totals = [
        (
            *(each["namespace"], each["shares"], _size(each["memory_mib"]), _size(each["used_memory_mib"])),
            *(percent(each["compute"]), percent(each["used_compute"])),
        )
        for each in found["totals"]
    ]
    header = ("NAMESPACE", "POD", "CONTAINER", "GPU", "MEMORY", "USED", "PEAK", "COMPUTE", "USED", "PEAK", "IDLE")
    unlisted = sum(each["shares"] for each in found["totals"]) - len(shares)
    tables = [
        _table((*header, "FITS", "NOTE"), shares),
        f"The {unlisted} smallest shares are only in the totals." if unlisted > 0 else "",
        _table(("NAMESPACE", "SHARES", "MEMORY", "USED", "COMPUTE", "USED"), totals),
        _table(("NAMESPACE", "WAITING", "REASON"), [tuple(each.values()) for each in found["waiting"]]),
    ]
    return (
        "\n\n".join(filter(None, tables)) or "No pod has a share or waits for one. A new share shows within a minute."
    )


def _duration(seconds: float) -> str:
    units = ((86400, "d"), (3600, "h"), (60, "m"))
    return next((f"{int(seconds // size)}{unit}" for size, unit in units if seconds >= size), f"{int(seconds)}s")


def _read_gpu(args: argparse.Namespace, options: Sequence[str]) -> tuple[Json, list[Json]]:
    """The GPU and its shares, as the node last reported them."""
    node = json.loads(_get(["node", "--output=json", *options, "--", args.node]))
    report = json.loads((node["metadata"].get("annotations") or {}).get("gpuslice.io/report") or "{}")
    if not report.get("cards"):
        raise Failure(f"{args.node} reports no GPU. {report.get('error') or 'See that its device plugin runs.'}")
    for card in report["cards"]:
        if args.card.lower() in (str(card["index"]), card["uuid"].lower()):
            return card, [share for share in report["shares"] if share["card"] == card["uuid"]]
    known = ", ".join(f"{card['index']} ({card['uuid']})" for card in report["cards"])
    raise Failure(f"{args.node} has no GPU {args.card}. Name one of: {known}.")


def _cordon(args: argparse.Namespace, options: Sequence[str]) -> None:
    card, _ = _read_gpu(args, options)
    reason = None if args.command == "uncordon" else args.reason
    patch = json.dumps({"metadata": {"annotations": {_CORDON + card["uuid"]: reason}}})
    _kubectl(["patch", "node", "--type=merge", f"--patch={patch}", *options, "--", args.node])
    print(f"GPU {card['index']} of {args.node} is {'uncordoned' if reason is None else 'cordoned'}.", flush=True)


def _drain(args: argparse.Namespace, options: Sequence[str]) -> None:
    _cordon(args, options)
    deadline = time.monotonic() + args.timeout
    said: list[str] = []
    while True:
        card, shares = _read_gpu(args, options)
        uids = {share["pod"]["uid"] for share in shares if share["pod"]}
        listed = _get(["pods", "--all-namespaces", f"{_LIVE},spec.nodeName={args.node}", "--output=json", *options])
        pods = [pod for pod in json.loads(listed)["items"] if pod["metadata"]["uid"] in uids]
        _refuse_losses(pods, args)
        if not card["unusable"]:  # an evicted pod's successor could still get this GPU
            left = [f"{args.node} has not reported the cordon yet"]
        else:
            left = [f"{_name(pod)}: {_evict(pod, options)}" for pod in pods]
            left = left or ["the shares of the ended pods are being returned"] * bool(uids)
        if not left:
            break
        if time.monotonic() >= deadline:
            raise Failure(f"After {args.timeout} s the GPU is cordoned but not empty: {'; '.join(left)}.")
        if left != said:
            print("\n".join(said := left), flush=True)
        time.sleep(2)
    if shares:
        raise Failure(f"The GPU has no pod, but {len(shares)} other share(s). See `gpuslice status` on {args.node}.")
    print(f"GPU {card['index']} of {args.node} is drained.")


def _refuse_losses(pods: Sequence[Json], args: argparse.Namespace) -> None:
    """As `kubectl drain` does, before any pod is evicted."""
    running = [pod for pod in pods if not pod["metadata"].get("deletionTimestamp")]
    bare = [
        pod for pod in running if not any(o.get("controller") for o in pod["metadata"].get("ownerReferences") or ())
    ]
    with_data = [pod for pod in running if any("emptyDir" in each for each in pod["spec"].get("volumes") or ())]
    for found, allowed, why in (
        (bare, args.force, "Nothing would start these pods again: {}. To evict them, add --force."),
        (with_data, args.delete_emptydir_data, "These pods would lose an emptyDir: {}. Add --delete-emptydir-data."),
    ):
        if found and not allowed:
            raise Failure(why.format(", ".join(map(_name, found))))


def _evict(pod: Json, options: Sequence[str]) -> str:
    meta = pod["metadata"]
    if not meta.get("deletionTimestamp"):
        # The only version before Kubernetes 1.22, and this subresource takes it to this day.
        eviction = {"apiVersion": "policy/v1beta1", "kind": "Eviction", "metadata": {"name": meta["name"]}}
        text = json.dumps({**eviction, "deleteOptions": {"preconditions": {"uid": meta["uid"]}}})
        path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}/eviction"
        try:
            _kubectl(["create", f"--raw={path}", "--filename=-", *options], text)
        except Failure as failure:
            if "(TooManyRequests)" in str(failure):
                return "its disruption budget keeps it"
            if "(NotFound)" not in str(failure) and "(Conflict)" not in str(failure):
                raise
    return "it is ending"


def _name(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


_COMMANDS = {
    "": (_list, __doc__),
    "top": (_top, "Show what each share uses, a size that would fit, each namespace's totals, and the pods that wait."),
    "cordon": (_cordon, "Have a GPU take no new share."),
    "drain": (_drain, "Cordon a GPU, and evict its pods within their disruption budgets."),
    "uncordon": (_cordon, "Have a GPU take shares again."),
}


def _parser(command: str) -> argparse.ArgumentParser:
    prog = f"kubectl gpuslice {command}".strip()
    parser = argparse.ArgumentParser(prog=prog, description=_COMMANDS[command][1], allow_abbrev=False)
    if command in ("", "top"):
        parser.add_argument("-o", "--output", choices=["json"], help="print JSON, for programs")
    else:
        parser.add_argument("node", metavar="NODE")
        parser.add_argument("card", metavar="GPU", help="the GPU's index or UUID")
    if not command:
        parser.add_argument("nodes", nargs="*", metavar="NODE", help="default: every node with GPUs")
        parser.add_argument("-l", "--selector", help="only nodes with these labels")
    if command == "top":
        scope = parser.add_mutually_exclusive_group()
        scope.add_argument("-n", "--namespace", help="default: that of the context")
        scope.add_argument("-A", "--all-namespaces", action="store_true")
    if command in ("cordon", "drain"):
        parser.add_argument("--reason", default="", metavar="TEXT", help="shown wherever the GPU is")
    if command == "drain":
        parser.add_argument("--timeout", type=int, default=300, metavar="SECONDS", help="default: 300")
        parser.add_argument("--force", action="store_true", help="also evict pods that nothing would start again")
        parser.add_argument("--delete-emptydir-data", action="store_true", help="also evict pods with an emptyDir")
    for name in _PASSED_ON:
        parser.add_argument(f"--{name}", dest=name, metavar="VALUE", help="as in kubectl")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    command = words.pop(0) if words and words[0] in _COMMANDS else ""
    args = _parser(command).parse_args(words, argparse.Namespace(command=command))
    try:
        _COMMANDS[command][0](args, [f"--{name}={vars(args)[name]}" for name in _PASSED_ON if vars(args)[name]])
    except Failure as failure:
        print(failure, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as under `| head`
    sys.exit(main())
