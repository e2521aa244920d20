import json
import os
from pathlib import Path

import pytest

from gpuslice import oci
from gpuslice.request import Refusal

A, B = "GPU-aaaaaaaa-0000-0000-0000-000000000000", "GPU-bbbbbbbb-0000-0000-0000-000000000000"
MINORS = {A: 1, B: 0}  # not in the order of the indexes, as on many real hosts
UID = "3f0c8a52-7b1e-4c55-9d10-0123456789ab"
LIBRARY = "/.gpuslice/lib/libgpuslice.so"
IMAGE, CAP = "NVIDIA_VISIBLE_DEVICES=all", "GPUSLICE_MEMORY=2GiB"
POD = {
    "io.kubernetes.cri.container-type": "container",
    "io.kubernetes.cri.container-name": "train",
    "io.kubernetes.cri.sandbox-namespace": "team",
    "io.kubernetes.cri.sandbox-uid": UID,
}


@pytest.fixture(autouse=True)
def no_nodes_of_this_machine(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuslice.oci.bundle.DEV", tmp_path)
    monkeypatch.setattr("gpuslice.toolkit.CONFIG", tmp_path / "config.toml")


def with_nodes(nodes, allowed, privileged=False):
    return {
        "devices": [{"path": f"/dev/nvidia{minor}", "type": "c", "major": 195, "minor": minor} for minor in nodes],
        "resources": {
            "devices": [{"allow": privileged, "access": "rwm"}]
            + [{"allow": True, "type": "c", "major": 195, "minor": minor, "access": "rw"} for minor in allowed]
        },
    }


def kubelet_mount(uid=UID):
    return {"destination": "/dev/termination-log", "source": f"/data/kubelet/pods/{uid}/containers/train/1a2b"}


def grant(bundle, cards=(A,), folder="/run/share"):
    oci.grant(bundle, cards, folder, "/opt/lib.so", MINORS)
    return json.loads((bundle / "config.json").read_text())


def values(spec, name):
    return [entry.partition("=")[2] for entry in spec["process"]["env"] if entry.startswith(f"{name}=")]


def preload(spec):
    assert spec["mounts"][-1]["destination"] == "/etc/ld.so.preload"
    return Path(spec["mounts"][-1]["source"]).read_text().split()


@pytest.mark.parametrize(("added", "cards"), [("all", ("all",)), ("0", ("0",)), ("0,1", ("0", "1")), (B, (B,))])
def test_the_variable_that_gpus_appends_wins_over_the_images(make_bundle, added, cards):
    assert oci.read(make_bundle(IMAGE, CAP, f"NVIDIA_VISIBLE_DEVICES={added}")).request.cards == cards
    uncapped = oci.read(make_bundle(IMAGE, f"NVIDIA_VISIBLE_DEVICES={added}"))
    assert (uncapped.request, uncapped.sees) == (None, cards)


@pytest.mark.parametrize("visible", ["void", "all"])
@pytest.mark.parametrize("privileged", [False, True])
def test_cdi_names_cards_by_their_nodes(make_bundle, visible, privileged):
    linux = with_nodes([0, 1, 255] if privileged else [0, 255], [0, 255], privileged)
    assert oci.read(make_bundle(CAP, f"NVIDIA_VISIBLE_DEVICES={visible}", linux=linux), MINORS).request.cards == (B,)


def test_every_card_by_cdi_means_all_and_so_yields_to_a_number_of_cards(make_bundle):
    def request(*env):
        bundle = make_bundle(CAP, "NVIDIA_VISIBLE_DEVICES=void", *env, linux=with_nodes([0, 1], [0, 1]))
        return oci.read(bundle, MINORS).request

    assert request().cards == ("all",)
    assert (request("GPUSLICE_GPUS=1").count, request("GPUSLICE_GPUS=1").cards) == (1, ())


def null_mount(name):
    return {"mounts": [{"source": "/dev/null", "destination": f"/var/run/nvidia-container-devices/{name}"}]}


MOUNTS_COUNT = "accept-nvidia-visible-devices-as-volume-mounts = true\n"
SWARM_COUNTS = 'swarm-resource = "DOCKER_RESOURCE_GPU, MY_GPUS"\n'
ANNOTATED = {"annotations": {"cdi.k8s.io/a": "example.com/nic=0,nvidia.com/gpu=1"}}
MINE = {"annotations": {"mine/a": f"nvidia.com/gpu={B}"}}
CTR_HOOK = {"path": "/usr/bin/containerd", "args": ["containerd", "oci-hook", "--", "/usr/bin/nvidia-container-cli"]}


@pytest.mark.parametrize(
    ("toolkit", "env", "parts", "card"),
    [
        ("", [], ANNOTATED, "1"),
        (MOUNTS_COUNT, [], {**ANNOTATED, **null_mount(A)}, "1"),
        ('[nvidia-container-runtime.modes.cdi]\nannotation-prefixes = [\n  "mine/",\n]', [], MINE, B),
        ('nvidia-container-runtime.modes = {cdi.annotation-prefixes = ["mine/"]}', [], MINE, B),
        ("[nvidia-ctk]\n" + MOUNTS_COUNT, [], null_mount(B), "0"),
        (MOUNTS_COUNT + SWARM_COUNTS, ["MY_GPUS=1"], null_mount(B), B),
        (MOUNTS_COUNT, [], null_mount("cdi/nvidia.com/gpu/1"), "1"),
        (MOUNTS_COUNT, [], null_mount("cdi/runtime.nvidia.com/gpu=1"), "1"),
        (MOUNTS_COUNT, [], null_mount("imex/1"), "0"),
        ("#" + MOUNTS_COUNT, [], null_mount(B), "0"),
        (SWARM_COUNTS, [f"DOCKER_RESOURCE_GPU={B}"], {}, B),
        (SWARM_COUNTS, ["MY_GPUS=1"], {}, "1"),
        ("#" + SWARM_COUNTS, [f"DOCKER_RESOURCE_GPU={B}"], {}, "0"),
        ("", ["NVIDIA_VISIBLE_DEVICES=1,all"], {}, "all"),
        ("", [], {"hooks": {"prestart": [{**CTR_HOOK, "args": [*CTR_HOOK["args"], "configure", "--device=1"]}]}}, "1"),
    ],
)
def test_each_way_to_name_a_gpu_has_nvidias_precedence_and_yields_to_the_grant(
    make_bundle, tmp_path, toolkit, env, parts, card
):
    (tmp_path / "config.toml").write_text(toolkit)
    assert oci.read(make_bundle("NVIDIA_VISIBLE_DEVICES=0", *env, **parts)).sees == (card,)
    bundle = make_bundle(CAP, "NVIDIA_VISIBLE_DEVICES=0", *env, **parts)
    assert oci.read(bundle).request.cards == (card,)
    grant(bundle)
    assert oci.read(bundle, MINORS).sees == (A,)


def test_a_toolkit_that_ignores_the_variable_gets_the_gpus_as_mounts_or_the_share_is_refused(make_bundle, tmp_path):
    ignores = "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n"
    (tmp_path / "config.toml").write_text(ignores)
    with pytest.raises(Refusal, match="as-volume-mounts = true"):
        grant(make_bundle(CAP))
    (tmp_path / "config.toml").write_text(ignores + MOUNTS_COUNT)
    mounts = grant(make_bundle(CAP, **null_mount(B)))["mounts"]
    listed = [mount["destination"] for mount in mounts if mount["source"] == "/dev/null"]
    assert listed == [f"/var/run/nvidia-container-devices/{A}"]


@pytest.mark.parametrize(("text", "cause"), [("\nswarm-resource = X", "line 2"), ("swarm-resource = 1", "wrong type")])
def test_a_broken_file_of_the_toolkit_is_named(make_bundle, tmp_path, text, cause):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(Refusal, match=f"config.toml .*{cause}"):
        oci.read(make_bundle(CAP))
    assert oci.glance(make_bundle(CAP)).asks


def test_a_pods_limit_in_a_containers_annotation_is_refused(make_bundle):
    with pytest.raises(Refusal, match=r"gpuslice.io/memory=2Gi.*GPUSLICE_MEMORY"):
        oci.read(make_bundle(IMAGE, annotations={"gpuslice.io/memory": "2Gi"}))


def test_a_grant_leaves_one_list_of_uuids_and_only_their_nodes(make_bundle):
    spec = grant(make_bundle(IMAGE, CAP, IMAGE, linux=with_nodes([0, 1, 255], [0, 1, 255])))
    assert values(spec, "NVIDIA_VISIBLE_DEVICES") == [A]
    assert [device["minor"] for device in spec["linux"]["devices"]] == [1, 255]
    assert [rule.get("minor") for rule in spec["linux"]["resources"]["devices"]] == [None, 1, 255]
    assert values(spec, "CUDA_VISIBLE_DEVICES") == []


def test_a_grant_closes_nvidias_other_routes_to_a_card(make_bundle):
    bundle = make_bundle(
        "DOCKER_RESOURCE_GPU=all",
        "NVIDIA_MIG_CONFIG_DEVICES=all",
        annotations={**POD, "cdi.k8s.io/x": "nvidia.com/gpu=all"},
        mounts=[{"source": "/dev/null", "destination": "//var/run/./nvidia-container-devices/all"}],
    )
    spec = grant(bundle, folder=None)
    assert (spec["mounts"], spec["annotations"]) == ([], POD)
    assert not any(entry.endswith("=all") for entry in spec["process"]["env"])


@pytest.mark.parametrize(
    ("asked", "given"), [("", "compute,utility"), ("video", "video,compute,utility"), ("all", "all")]
)
def test_a_share_can_always_compute(make_bundle, asked, given):
    spec = grant(make_bundle("NVIDIA_DRIVER_CAPABILITIES=display", f"NVIDIA_DRIVER_CAPABILITIES={asked}"))
    assert values(spec, "NVIDIA_DRIVER_CAPABILITIES") == [given]


def test_a_share_is_refused_in_an_image_on_musl_and_whole_gpus_are_not(make_bundle):
    bundle = make_bundle()
    (bundle / "rootfs/lib").mkdir()
    (bundle / f"rootfs/lib/ld-musl-{os.uname().machine.replace('ppc', 'powerpc')}.so.1").touch()
    with pytest.raises(Refusal, match="runs on musl"):
        grant(bundle)
    assert values(grant(bundle, folder=None), "NVIDIA_VISIBLE_DEVICES") == [A]


def test_only_the_page_is_writable_and_no_volume_hides_the_share(make_bundle):
    spec = grant(make_bundle(mounts=[{"destination": "/.gpuslice/share/limits", "source": "/tmp/mine"}]))
    assert [(mount["destination"], "ro" in mount["options"]) for mount in spec["mounts"]] == [
        ("/.gpuslice/share", True),
        ("/.gpuslice/share/page", False),
        (LIBRARY, True),
        ("/etc/ld.so.preload", True),
    ]


def test_reading_and_granting_again_changes_nothing(make_bundle):
    bundle = make_bundle(IMAGE, "GPU_IDX=1", "GPU_CONTAINER_MEM=100")
    (bundle / "rootfs/etc/ld.so.preload").write_text("/lib/a.so")
    request, spec = oci.read(bundle), grant(bundle)
    assert (oci.read(bundle, MINORS).request, grant(bundle)) == (request.request, spec)
    assert preload(spec) == [LIBRARY, "/lib/a.so"]


def test_a_pods_variables_ask_for_nothing(make_bundle):
    container = oci.read(make_bundle("GPUSLICE_POD=1", "GPUSLICE_MEMORY=nonsense", annotations=POD))
    assert (container.request, container.pod) == (None, oci.Pod(UID, "train", "team"))


def test_under_docker_the_kubelets_mount_names_the_pod(make_bundle):
    assert oci.read(make_bundle(mounts=[kubelet_mount()])).pod == oci.Pod(UID, "train")
    with pytest.raises(Refusal, match="pod is unclear"):
        oci.read(make_bundle(mounts=[kubelet_mount(), kubelet_mount("0" * 32)]))


def test_the_images_preload_list_is_kept_after_ours(make_bundle):
    bundle = make_bundle()
    (bundle / "rootfs/etc/ld.so.preload").write_text("/lib/a.so:/lib/b.so # why\n/lib/c.so")
    assert preload(grant(bundle)) == [LIBRARY, "/lib/a.so", "/lib/b.so", "/lib/c.so"]


@pytest.mark.parametrize(("target", "source"), [("/etc/ld.so.preload", "volume/ld.so.preload"), ("/etc", "volume")])
def test_a_preload_list_from_a_volume_is_kept(make_bundle, tmp_path, target, source):
    (tmp_path / "volume").mkdir()
    (tmp_path / "volume/ld.so.preload").write_text("/lib/mounted.so")
    bundle = make_bundle(mounts=[{"destination": target, "type": "bind", "source": str(tmp_path / source)}])
    assert preload(grant(bundle)) == [LIBRARY, "/lib/mounted.so"]


@pytest.mark.parametrize("climb", ["", "../" * 30])
def test_a_link_in_the_image_is_followed_inside_the_image(make_bundle, tmp_path, climb):
    bundle, outside = make_bundle(), tmp_path / "list"
    outside.write_text("of-the-host")
    inside = bundle / "rootfs" / outside.relative_to("/")
    inside.parent.mkdir(parents=True)
    inside.write_text("of-the-image")
    (bundle / "rootfs/etc/ld.so.preload").symlink_to(f"{climb}{outside}")
    assert preload(grant(bundle)) == [LIBRARY, "of-the-image"]


@pytest.mark.parametrize(
    ("path", "make", "cause"),
    [
        ("etc/ld.so.preload", os.mkfifo, "not a regular file"),
        ("etc/ld.so.preload", lambda path: path.symlink_to(path.name), "loop"),
        ("etc/ld.so.preload", lambda path: path.symlink_to("/dev/null"), "link to '/dev/null'"),
        ("etc/ld.so.preload", lambda path: path.write_text("x" * 70_000), "larger than"),
        (".gpuslice", lambda path: path.symlink_to("/tmp"), "a link"),
    ],
)
def test_an_image_that_cannot_take_the_mounts_is_refused(make_bundle, path, make, cause):
    bundle = make_bundle()
    make(bundle / "rootfs" / path)
    with pytest.raises(Refusal, match=cause):
        grant(bundle)


def test_a_grant_of_no_cards_takes_the_images_all_away(make_bundle):
    spec = grant(make_bundle(IMAGE, annotations=POD, linux=with_nodes([0, 1], [0, 1])), cards=(), folder=None)
    assert (values(spec, "NVIDIA_VISIBLE_DEVICES"), spec["linux"]["devices"]) == (["void"], [])


def test_a_grant_names_its_nodes_in_the_bundle_so_that_daemon_reload_keeps_them(make_bundle, tmp_path):
    (tmp_path / "nvidia-uvm").symlink_to("/dev/null")
    rules = grant(make_bundle(IMAGE, CAP))["linux"]["resources"]["devices"]
    assert [(rule["allow"], rule.get("major"), rule.get("minor")) for rule in rules] == [
        (False, None, None),
        (True, 195, 1),
        (True, 1, 3),
    ]
    assert len(grant(make_bundle(IMAGE), cards=(), folder=None)["linux"]["resources"]["devices"]) == 1


@pytest.mark.parametrize(("accepted", "minors"), [("false", []), ("true", [1])])
def test_an_unmanaged_container_gets_device_rules_for_the_gpus_that_it_gets(make_bundle, tmp_path, accepted, minors):
    (tmp_path / "config.toml").write_text(f"accept-nvidia-visible-devices-envvar-when-unprivileged = {accepted}\n")
    bundle = make_bundle(f"NVIDIA_VISIBLE_DEVICES={A}")
    oci.open_devices(bundle, lambda: [MINORS[A]])
    rules = json.loads((bundle / "config.json").read_text())["linux"]["resources"]["devices"]
    assert [rule["minor"] for rule in rules if rule["allow"]] == minors


def test_under_selinux_all_that_is_mounted_gets_a_label_that_the_container_may_use(make_bundle, tmp_path, monkeypatch):
    labels, own = {}, "system_u:object_r:container_file_t:s0:c1,c2"
    monkeypatch.setattr(os, "setxattr", lambda path, _, value: labels.update({str(path): value.decode().rstrip("\0")}))
    (tmp_path / "share").mkdir()
    (tmp_path / "share/page").touch()
    grant(make_bundle(CAP), folder=tmp_path / "share")
    assert labels == {}
    spec = grant(make_bundle(CAP, linux={"mountLabel": own}), folder=tmp_path / "share")
    assert [labels[mount["source"]].partition("object_r:")[2] for mount in spec["mounts"][-4:]] == [
        "container_file_t:s0",
        "container_file_t:s0",
        "container_ro_file_t:s0",
        "container_file_t:s0:c1,c2",
    ]


def test_a_label_that_cannot_be_set_refuses_the_share_since_it_would_run_uncapped(make_bundle, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(95, "Operation not supported")

    monkeypatch.setattr(os, "setxattr", unsupported)
    with pytest.raises(Refusal, match=r"SELinux.*not supported"):
        grant(make_bundle(CAP, linux={"mountLabel": "u:r:container_file_t:s0:c1"}), folder=tmp_path)
