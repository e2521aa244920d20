import pytest
from ansible_collections.gpuslice.cluster.plugins.filter.files import as_list
from ansible_collections.gpuslice.cluster.plugins.module_utils._registry import image_layers
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._inventory import inventory
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._registry.settings import endpoint_of

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("python", ("", "python", "", "")),
        ("nvidia/cuda:12.4.1-base", ("", "nvidia/cuda", "12.4.1-base", "")),
        ("cp1:5000/lab/cuda", ("cp1:5000", "lab/cuda", "", "")),
        (f"example.com/a:v1@{DIGEST}", ("example.com", "a", "v1", DIGEST)),
    ],
)
def test_names_are_read_as_docker_reads_them(name, parts):
    assert image_layers.split_name(name) == parts


@pytest.mark.parametrize("name", ["", "Python", "a b", "a/../b", "--help", "a:b:c", "a@sha256:1"])
def test_what_is_no_name_is_refused(name):
    with pytest.raises(ValueError, match="REGISTRY/PATH:TAG"):
        image_layers.split_name(name)


def test_a_layer_keeps_the_base_image_s_settings():
    base = {
        "config": {"Env": ["PATH=/bin", "PYTHONPATH=/old"], "Cmd": ["x"]},
        "rootfs": {"diff_ids": ["1"]},
        "history": [{}],
    }
    changed = image_layers.config_with_layer(base, "2", {"PYTHONPATH": "/new"})
    assert changed["config"] == {"Env": ["PATH=/bin", "PYTHONPATH=/new"], "Cmd": ["x"]}
    assert (changed["rootfs"]["diff_ids"], len(changed["history"])) == (["1", "2"], 2)


def test_attestations_get_no_layer():
    entries = [{"platform": {"os": "linux"}}, {"platform": {"os": "unknown"}}, {"platform": {"os": "windows"}}]
    assert image_layers.runnable({"manifests": entries}) == entries[:1]


@pytest.mark.parametrize(
    ("groups", "host"),
    [
        ({"gpu": ["g"], "kube_control_plane": ["c"], "registry": ["r"]}, "r"),
        ({"gpu": ["g"], "kube_control_plane": ["c"], "registry": []}, "c"),
        ({"gpu": ["g", "h"]}, "g"),
    ],
)
def test_a_list_of_hosts_is_enough_to_choose_the_registry(groups, host):
    assert inventory.registry_host(groups) == host


@pytest.mark.parametrize(
    ("variables", "address"),
    [
        ({}, "r:5000"),
        ({"ansible_host": "192.0.2.1", "registry_port": "5001"}, "192.0.2.1:5001"),
        ({"ansible_host": "192.0.2.1", "registry_address": "images.example.com"}, "images.example.com:5000"),
    ],
)
def test_the_registry_is_where_ansible_finds_its_host(variables, address):
    assert endpoint_of("r", variables) == address


@pytest.mark.parametrize(
    ("typed", "cards"), [(0, ["0"]), ("0, 1", ["0", "1"]), ([0, "GPU-a"], ["0", "GPU-a"]), ("", [])]
)
def test_a_list_may_be_typed_as_one_value(typed, cards):
    assert as_list(typed) == cards


@pytest.mark.parametrize(
    "variables", [{"registry_address": "r:5000"}, {"registry_address": "http://r"}, {"registry_port": None}]
)
def test_no_engine_is_told_to_trust_what_is_no_address(variables):
    with pytest.raises(ValueError, match=f"Set {next(iter(variables))} on r"):
        endpoint_of("r", variables)
