"""`python -m gpuslice.kube plugin|extender|webhook`. Each part imports only what it needs, to start quickly."""

from __future__ import annotations

import argparse
import asyncio
import json
import logging
import queue
import signal
import ssl
import sys
import threading
from functools import partial
from pathlib import Path
from typing import Callable, List

from gpuslice import client
from gpuslice.kube import dialects
from gpuslice.kube.api import Api
from gpuslice.kube.device_plugin import checkpoint, scrapes
from gpuslice.kube.usage import Collector
from gpuslice.kube.web import Server
from gpuslice.kube.webhook import admission
from gpuslice.kube.webhook.surroundings import Surroundings
from gpuslice.request import BINPACK, PLACEMENTS, Refusal

Loops = List[Callable[[], object]]


def _plugin(args: argparse.Namespace, table: dialects.Table) -> Loops:
    from gpuslice.kube.device_plugin.kubelet import Slots
    from gpuslice.kube.device_plugin.relay import Relay

    relay = Relay(Api(args.kubeconfig), args.node, args.socket, table, args.kubelet_folder)
    slots = Slots(args.kubelet_folder, relay.health)
    pages = {
        path: partial(scrapes.answer, path, token_file=args.token, socket_path=args.socket) for path in scrapes.PATHS
    }
    probes = Server((args.address, args.port), {}, lambda: relay.problem() or slots.problem(), pages=pages)
    return [*relay.loops(), lambda: asyncio.run(slots.run()), probes.run]


def _extender(args: argparse.Namespace, table: dialects.Table) -> Loops:
    from gpuslice.kube.placement.extender import Extender

    sys.setswitchinterval(0.001)  # how long a watch may keep the scheduler's call waiting; by default 5 ms
    extender = Extender(Api(args.kubeconfig), table, args.placement)
    # Whoever reaches /bind can bind pods, so only the scheduler in our own pod does.
    verbs = Server(("127.0.0.1", args.scheduler_port), extender.routes())
    probes = Server((args.address, args.port), {}, extender.problem)
    return [*extender.loops(), verbs.run, probes.run]


def _webhook(args: argparse.Namespace, table: dialects.Table) -> Loops:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.minimum_version = ssl.TLSVersion.TLSv1_2
    tls.load_cert_chain(args.tls_folder / "tls.crt", args.tls_folder / "tls.key")
    if args.quota_card_mib and args.quota_card_mib < 1024:
        raise Refusal(f"--quota-card-mib={args.quota_card_mib} is less than any GPU. Give the largest GPU's MiB.")
    replaced = args.replace_schedulers
    if not isinstance(replaced, (list, tuple)) or not all(isinstance(name, str) for name in replaced):
        raise Refusal(f'--replace-schedulers is {replaced!r:.80}. Give a list of names, such as ["hami-scheduler"].')
    cluster = Surroundings(table)
    review = partial(
        admission.review, settings=admission.Settings(table, args.quota_card_mib, tuple(replaced), cluster)
    )
    # The API server stays with a connection, and would so call a pod that has left the Service until it exits.
    server = Server((args.address, args.port), {"/pods": review}, cluster.problem, tls, keep_seconds=1)
    api = Api(args.kubeconfig)
    return [
        *cluster.loops(api, args.namespace),
        *Collector(api, args.pod, args.token).loops(args.namespace),
        server.run,
    ]


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--address", required=True, help="where probes, and the API server, reach this pod")
    common.add_argument("--port", type=int, required=True)
    common.add_argument("--aliases", type=json.loads, default={}, help="JSON: more resource names, and what each means")
    common.add_argument("--token", type=Path, default=Path("/etc/gpuslice-metrics/token"), help="for the metrics")
    common.add_argument("--kubeconfig", help="default: the pod's service account")

    parser = argparse.ArgumentParser(prog="python -m gpuslice.kube")
    parts = parser.add_subparsers(dest="part", required=True)
    plugin = parts.add_parser("plugin", parents=[common], help="the device plugin of one node")
    plugin.add_argument("--node", required=True)
    plugin.add_argument("--socket", default=client.DEFAULT, help="the daemon's socket")
    plugin.add_argument("--kubelet-folder", type=Path, default=checkpoint.FOLDER)
    plugin.set_defaults(start=_plugin)
    extender = parts.add_parser("extender", parents=[common], help="chooses GPUs for the scheduler")
    extender.add_argument("--scheduler-port", type=int, required=True, help="on loopback")
    extender.add_argument("--placement", choices=PLACEMENTS, default=BINPACK, help="for pods that name none")
    extender.set_defaults(start=_extender)
    webhook = parts.add_parser("webhook", parents=[common], help="marks and routes GPU pods")
    webhook.add_argument("--tls-folder", type=Path, required=True, help="holds tls.crt and tls.key")
    webhook.add_argument("--namespace", default="gpuslice-system", help="of our pods")
    webhook.add_argument("--pod", default="", help="this pod's name")
    usual = admission.USUAL
    webhook.add_argument("--quota-card-mib", type=int, default=0, help="a GPU's size in quotas; default: the largest")
    webhook.add_argument("--replace-schedulers", type=json.loads, default=usual.replaced_schedulers, help="JSON list")
    webhook.set_defaults(start=_webhook)
    return parser


def _run_until_one_ends(loops: Loops) -> int:
    """A part that lost one of its loops would serve stale answers, so it ends and the kubelet restarts it."""
    ended: queue.SimpleQueue[int] = queue.SimpleQueue()

    def run(loop: Callable[[], object]) -> None:
        try:
            loop()
        except Exception:
            logging.exception("Stopping")
        finally:
            ended.put(1)

    signal.signal(signal.SIGTERM, lambda *_: ended.put(0))  # process 1 has no default action
    for loop in loops:
        threading.Thread(target=run, args=(loop,), daemon=True).start()
    return ended.get()


def main(argv: list[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        loops = args.start(args, dialects.with_aliases(args.aliases))
    except (Refusal, OSError) as error:
        print(f"The {args.part} cannot start: {error}", file=sys.stderr)
        return 1
    return _run_until_one_ends(loops)


if __name__ == "__main__":
    sys.exit(main())
