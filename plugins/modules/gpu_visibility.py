"""Ansible module: which GPUs the host and a container see. The action plugin of the same name adds the pod."""

from __future__ import annotations

DOCUMENTATION = """
module: gpu_visibility
short_description: Verify that the host, a container and a pod see exactly the GPUs they should
description:
  - On the host, NVML and CUDA must show every GPU that is on the PCI bus.
  - A container with a share of a GPU must see that GPU alone, at the share's size, and CUDA must start in it.
    Under Docker that is checked with C(--runtime nvidia) and with C(--gpus).
    A container that asks for no GPU must see none.
  - With O(kubeconfig), a pod with a share must see one GPU of this host, although its environment asks for all.
  - A GPU with no room for a small share is skipped.
author: The gpuslice maintainers (!UNKNOWN)
extends_documentation_fragment:
  - gpuslice.cluster.verification
  - gpuslice.cluster.verification.containers
options:
  kubeconfig:
    description:
      - A kubeconfig, as a dictionary or as a path on the controller. Without it no pod is checked.
      - Needs the Python package C(kubernetes) on the controller, and this module's fully qualified name.
    type: raw
  namespace:
    description: Where the pod is created. The namespace must allow a C(hostPath) volume, which holds the probe.
    type: str
    default: gpuslice-system
"""

EXAMPLES = """
- name: The host and its containers see the right GPUs
  gpuslice.cluster.gpu_visibility:

- name: So does a pod
  gpuslice.cluster.gpu_visibility:
    kubeconfig: ~/.kube/config
"""

RETURN = """
daemon:
  description: The daemon's C(version), C(mode) and C(shares), as in C(gpuslice status --json), or null.
  returned: always
  type: dict
rows:
  description: The checks, each with C(card), C(check), C(wanted), C(measured), C(verdict) and C(why).
  returned: always
  type: list
  elements: dict
"""

import os
import socket
from dataclasses import asdict
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._verify.engine import Docker, ProbeError, probe_host
from ..module_utils._verify.judge import POD_CHECK, host_check, judge_host_view, judge_no_view
from ..module_utils._verify.room import NAMESPACE, pod_share
from ..module_utils._verify.rows import CHECK_MODE, NOTHING, Check, Row, result
from ..module_utils._verify.session import ARGUMENTS, Session, out_of_range
from ..module_utils._verify.trials import GpusOptionTrial, ViewTrial


def host_rows(session: Session) -> list[Row]:
    cards = session.host.own_cards
    if session.check_mode:
        return [host_check(card).skipped(CHECK_MODE) for card in cards]
    if session.host.unread:
        return [host_check(card).failed(session.host.unread) for card in cards]
    try:
        report = probe_host(cards, session.timeout)
    except ProbeError as error:
        return [host_check(card).failed(card.problem or str(error)) for card in cards]
    return [judge_host_view(card, report) for card in cards]


def plain_container_row(session: Session) -> Row:
    check = Check(NOTHING, "plain container sees", "no GPU")
    if session.check_mode or not session.engine.image:
        return check.skipped(CHECK_MODE if session.check_mode else "no container could be started")
    try:
        return judge_no_view(check, session.engine.probe({"NVIDIA_VISIBLE_DEVICES": "void"}, ["cards"]))
    except ProbeError as error:
        return check.failed(str(error))


def pod_plan(session: Session) -> dict[str, Any]:
    """What the action plugin needs to know of this host."""
    cards = [card for card in session.host.own_cards if card.uuid and not card.mig]
    share = pod_share(cards, session.status) if session.status else None
    if session.check_mode:
        obstacle = CHECK_MODE
    elif not session.engine.image:
        obstacle = "no container could be started"
    else:
        obstacle = "" if share else "no GPU has room for a pod"
    return {
        "obstacle": obstacle,
        "share": share and asdict(share),
        "image": session.engine.image,
        "uuids": [card.uuid for card in cards],
        "hostname": socket.gethostname(),
        "has_kubelet": os.path.isdir("/var/lib/kubelet"),
    }


def main() -> None:
    options = {"kubeconfig": {"type": "raw", "no_log": True}, "namespace": {"type": "str", "default": NAMESPACE}}
    module = AnsibleModule(argument_spec={**ARGUMENTS, **options}, supports_check_mode=True)
    if refusal := out_of_range(module.params):
        module.fail_json(msg=refusal)
    session = Session(module.params, module.check_mode)
    trials = [ViewTrial(), GpusOptionTrial()] if isinstance(session.engine, Docker) else [ViewTrial()]
    rows = [*host_rows(session), *(row for trial in trials for row in session.run(trial)), plain_container_row(session)]
    if module.params["kubeconfig"]:  # the action plugin keeps it on the controller, so it did not run
        rows.append(POD_CHECK.skipped("a pod is checked only under the name gpuslice.cluster.gpu_visibility"))
    plan = {**pod_plan(session), "namespace": module.params["namespace"], "timeout": session.timeout}
    daemon = session.status and {key: session.status[key] for key in ("version", "mode", "shares")}
    module.exit_json(pod_plan=plan, daemon=daemon, **result(rows))


if __name__ == "__main__":
    main()
