import json
import os

import pytest
from ansible_collections.gpuslice.cluster.plugins.action.notebook_ready import obstacle
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._notebook import docker, settings
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._notebook.pod import HOST_ANNOTATION, place

from tests.host.test_roles import ansible
from tests.kube.conftest import node  # noqa: F401


def wanted(**changes):
    usual = {"user": "ada", "image": "lab/jupyter:1", "memory": "3GiB", "compute": 25, "port": 0, "public": True}
    return settings.notebook(**usual | changes)


def listed(container, name="notebook-ada", status="Up 2 hours"):
    labels = [word.removeprefix("--label=") for word in container["commands"][0] if word.startswith("--label=")]
    return json.dumps({"Names": name, "Status": status, "Labels": ",".join(["maintainer=a, b", *labels])})


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"user": ""}, "notebook_user"),
        ({"user": "../etc"}, "notebook_user"),
        ({"user": "ada\n"}, "notebook_user"),
        ({"memory": 8}, "has no unit"),
        ({"memory": "25%"}, "a size"),
        ({"compute": 0.3}, "fraction"),
        ({"port": 70000}, "notebook_port"),
        ({"image": "--privileged"}, "--privileged"),
    ],
)
def test_a_bad_setting_is_named(changes, said):
    assert said in wanted(**changes)["problems"][0]


@pytest.mark.parametrize("compute", [0, "0", "", None])
def test_compute_may_be_left_uncapped(compute):
    assert wanted(compute=compute)["limits"] == {"gpuslice.io/memory": "3072Mi"}


def test_the_hash_changes_only_with_the_password():
    first = settings.config("", "correct horse")
    assert "correct horse" not in first
    assert settings.config(first, "correct horse") == settings.config(first, "") == first
    assert settings.config(first, "battery staple") != first
    assert "argon2:$argon2id$" in settings.config('{"IdentityProvider": {"hashed_password": ""}}', "")


def test_a_container_is_replaced_only_on_a_change_and_keeps_its_port():
    other = listed(docker.container(wanted(user="bob"), [], "/f", "c"), "notebook-bob")
    first = docker.container(wanted(), [other], "/f", "c")
    assert (first["port"], [command[0] for command in first["commands"]]) == (8889, ["run"])

    def verbs(settings, configuration="c", **state):
        found = docker.container(settings, [listed(first, **state)], "/f", configuration)
        assert found["port"] == 8889
        return [command[0] for command in found["commands"]]

    assert verbs(wanted()) == []
    assert verbs(wanted(), status="Exited (0) 1 hour ago") == ["start"]
    assert verbs(wanted(memory="4GiB")) == verbs(wanted(), "new password") == ["stop", "rename", "run", "rm"]


def placed(node, running=None, storage_class="", named="", **changes):  # noqa: F811
    """n1 has 2GiB free. n2 has 7GiB, and the notebook's own 3GiB if it is `running` there. n3 is cordoned."""
    shares = ([(0, 38912, None)], [(0, 30720, None), (0, 3072, "ada")], [])
    nodes = [node(f"n{number}", 1, shares=each) for number, each in enumerate(shares, 1)]
    for number, each in enumerate(nodes, 1):
        each["metadata"]["annotations"][HOST_ANNOTATION] = f"gpu{number}"
    nodes[2]["spec"] = {"taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]}
    terms = {"nodeSelectorTerms": [{"matchFields": [{"values": [running]}]}]}
    spec = {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
        "containers": [{"resources": {"limits": {"gpuslice.io/memory": "3Gi"}}}],
    }
    found = {"deployment": running and {"spec": {"template": {"spec": spec}}}, "nodes": nodes}
    found["pods"] = [{"metadata": {"uid": "uid-ada"}}] if running else []
    result = place(wanted(compute=0, **changes), found, ["gpu1", "gpu2", "gpu3"], storage_class, named)
    return result["problem"] or (result["node"], result["host"])


def test_a_new_pod_goes_to_a_node_with_room_or_says_why_none_has_it(node):  # noqa: F811
    assert placed(node) == ("n2", "gpu2")
    assert "the most free is 7GiB, on n2" in placed(node, memory="8GiB")
    assert "the most free is 2GiB, on n1" in placed(node, named="gpu1")
    assert placed(node, storage_class="fast", memory="8GiB") == ("", "")
    assert "not a node" in placed(node, named="gpu4")


def test_a_pod_stays_with_its_work_and_runs_on_if_a_new_size_does_not_fit(node):  # noqa: F811
    assert placed(node, "n2", memory="1GiB") == placed(node, "n2", memory="10GiB") == ("n2", "gpu2")
    assert "is left as it is" in placed(node, "n2", memory="11GiB")
    assert placed(node, "n1") == ("n1", "gpu1")
    assert placed(node, "n2", named="gpu1", memory="1GiB") == ("n1", "gpu1")
    assert "a folder of its node" in placed(node, "n2", "fast")


@pytest.mark.parametrize(
    ("status", "said"),
    [
        ({"conditions": [{"reason": "Unschedulable", "message": "No room. preemption: none"}]}, "No room"),
        ({"conditions": [{"reason": "Unschedulable", "message": "unbound immediate PersistentVolumeClaims"}]}, ""),
        ({"containerStatuses": [{"state": {"waiting": {"reason": "ContainerCreating"}}}]}, ""),
        (
            {"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull", "message": "not found"}}}]},
            "not found",
        ),
    ],
)
def test_only_what_will_not_pass_by_itself_ends_the_wait(status, said):
    assert obstacle({}, [{"metadata": {}, "status": status}]) == said


DOCKER = """#!/bin/sh
[ "$1" = ps ] && echo '{"Names": "notebook-ada", "Status": "Up", "Labels": ""}' && exit
[ "$1" = image ] && echo there && exit
[ "$1" = run ] && echo "GPUSLICE_MEMORY=400GiB does not fit." >&2 && exit 125
echo "$@" >> "$0.calls"
"""


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="the role gives the folder to the notebook's user")
def test_a_container_whose_new_size_does_not_fit_comes_back(tmp_path):
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    role = {"name": "gpuslice.cluster.notebook", "tasks_from": "docker", "rolespec_validate": False}
    play = {"hosts": "localhost", "gather_facts": False, "environment": {"PATH": f"{tmp_path}:/usr/bin:/bin"}}
    (tmp_path / "play.yml").write_text(json.dumps([{**play, "tasks": [{"ansible.builtin.import_role": role}]}]))
    variables = {"notebook_user": "ada", "notebook_password": "correct horse", "_notebook_root": str(tmp_path / "root")}
    said = " ".join(ansible("ansible-playbook", tmp_path / "play.yml", "-e", json.dumps(variables)).stdout.split())
    assert "does not fit. The notebook runs again with its former settings" in said, said
    assert (tmp_path / "docker.calls").read_text().replace("notebook-", "").splitlines() == [
        *("stop ada", "rename ada ada.old"),
        *("rm --force ada", "rename ada.old ada", "start ada"),
    ]
