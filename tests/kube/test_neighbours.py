"""What the webhook and the plugin do beside quotas, other schedulers, other plugins and their remains."""

import json

import pytest

from gpuslice.kube import dialects, node_object, pods, report
from gpuslice.kube.device_plugin import scrapes
from gpuslice.kube.device_plugin.news import News
from gpuslice.kube.webhook import admission
from gpuslice.kube.webhook.surroundings import LEASE_SECONDS, Surroundings
from gpuslice.request import Refusal
from tests.kube.test_webhook import SHARE, admitted, review_of, totals

WHOLE = {"nvidia.com/gpu": "1"}
TOTAL, PLAIN = "requests.gpuslice.io/total-memory", "requests.nvidia.com/gpu"


@pytest.fixture
def cluster(node):
    """One node of ours with GPUs of 40GiB, and a scheduler that leads."""
    found = Surroundings(clock=lambda: found.now)
    found.now = 0
    found.nodes.put(node("n", labels={"pool": "ours"}))
    found.leases.put({"metadata": {"uid": "lease"}, "spec": {"holderIdentity": "a"}})
    return found


def limit(cluster, *names, **spec):
    metadata = {"uid": str(names), "name": "team-quota", "namespace": ""}
    cluster.quotas.put({"metadata": metadata, "spec": {"hard": dict.fromkeys(names, "0"), **spec}})


def changed(pod, cluster):
    return [change["path"] for change in admission.patch(pod, admission.Settings(cluster=cluster))]


def warnings(pod, cluster):
    return admission.review(review_of(pod), admission.Settings(cluster=cluster))["response"].get("warnings", [])


def test_a_plain_pod_gets_only_our_scheduler_and_only_where_it_could_meet_a_share(pod, cluster):
    assert changed(pod("a", WHOLE), cluster) == ["/spec/schedulerName"]
    for spec in ({"nodeSelector": {"pool": "theirs"}}, {"schedulerName": "volcano"}, {"nodeName": "n"}):
        assert changed(pod("a", WHOLE, **spec), cluster) == []


def test_a_plain_pod_does_not_wait_for_a_scheduler_that_is_down(pod, cluster):
    cluster.now += LEASE_SECONDS
    assert changed(pod("a", WHOLE), cluster) == []


def test_a_plain_pod_is_left_alone_where_a_device_class_gives_its_gpus(pod, cluster):
    limit(cluster, TOTAL, PLAIN)
    cluster.device_classes.put({"metadata": {"uid": "c"}, "spec": {"extendedResourceName": "nvidia.com/gpu"}})
    assert changed(pod("a", WHOLE), cluster) == []


@pytest.mark.parametrize("spec", [{}, {"nodeName": "n"}])
def test_a_plain_pod_is_charged_the_largest_gpu_where_a_quota_counts_the_totals(pod, cluster, spec):
    limit(cluster, TOTAL)
    assert totals(admitted(pod("a", WHOLE, **spec), cluster=cluster)) == [("40960Mi", "100")]


@pytest.mark.parametrize("quota", [PLAIN, "requests.aliyun.com/gpu", "limits.nvidia.com/gpumem"])
@pytest.mark.parametrize(
    "limits",
    [SHARE, {"gpuslice.io/gpu": "1"}, {"daliqc.cn/gpu-memory": "2048"}, {**WHOLE, "nvidia.com/gpumem": "3000"}],
)
def test_no_other_name_gets_past_a_quota_and_the_refusal_has_the_fix(pod, cluster, quota, limits):
    limit(cluster, quota)
    with pytest.raises(Refusal, match=f"The quota team-quota limits .* add {TOTAL}"):
        admitted(pod("a", limits), cluster=cluster)
    limit(cluster, TOTAL)
    assert totals(admitted(pod("a", limits), cluster=cluster))[0][0]


def test_naming_another_scheduler_does_not_get_whole_gpus_past_a_quota_of_totals(pod, cluster):
    limit(cluster, TOTAL)
    with pytest.raises(Refusal, match=f"add {PLAIN} to the quota"):
        changed(pod("a", WHOLE, schedulerName="volcano"), cluster)
    limit(cluster, PLAIN)
    assert changed(pod("a", WHOLE, schedulerName="volcano"), cluster) == []


def test_a_quota_in_a_dialect_goes_on_counting_that_dialect_and_is_not_multiplied_away(pod, cluster):
    limit(cluster, "requests.aliyun.com/gpu-mem")
    asked = pod("a", {"aliyun.com/gpu-mem": "8"})
    assert admitted(asked, cluster=cluster)["spec"]["containers"][0]["resources"]["requests"]["aliyun.com/gpu-mem"]
    with pytest.raises(Refusal, match="would not count"):
        admitted(pod("a", {"aliyun.com/gpu-mem": "8", "gpuslice.io/gpu": "4"}), cluster=cluster)


@pytest.mark.parametrize(
    ("counted", "others"),
    [
        ({"aliyun.com/gpu-mem": "0"}, {"gpuslice.io/memory": "30Gi"}),
        ({"aliyun.com/gpu-mem": "0"}, {"gpuslice.io/compute": "90"}),
        ({"aliyun.com/gpu": "0"}, {"gpuslice.io/gpu": "4"}),
        ({"aliyun.com/gpu-mem": "1", "aliyun.com/gpu-compute": "0"}, {"gpuslice.io/compute": "90"}),
        ({"nvidia.com/gpumem-percentage": "1"}, {"nvidia.com/gpumem": "30000"}),
    ],
)
def test_a_counted_name_is_no_cover_for_what_is_asked_under_another(pod, cluster, counted, others):
    limit(cluster, *(f"requests.{name}" for name in counted))
    assert changed(pod("a", dict.fromkeys(counted, "1")), cluster)
    with pytest.raises(Refusal, match="would not count"):
        changed(pod("a", {**counted, **others}), cluster)


def test_a_quota_binds_only_the_pods_in_its_scope(pod, cluster):
    rule = {"scopeName": "PriorityClass", "operator": "In", "values": ["urgent"]}
    limit(cluster, PLAIN, scopeSelector={"matchExpressions": [rule]})
    assert changed(pod("a", SHARE), cluster)
    with pytest.raises(Refusal, match="would not count"):
        changed(pod("a", SHARE, priorityClassName="urgent"), cluster)


def test_jupyterhubs_scheduler_is_replaced_and_any_other_gets_a_warning_with_the_fix(pod, cluster):
    assert admitted(pod("a", SHARE, schedulerName="hub-user-scheduler"))["spec"]["schedulerName"] == "gpuslice"
    [warning] = warnings(pod("a", SHARE, schedulerName="volcano"), cluster)
    assert "device_plugin_replace_schedulers" in warning


def test_a_share_too_small_for_a_context_is_refused_and_one_for_a_node_to_come_is_only_warned(pod, cluster):
    with pytest.raises(Refusal, match="200Mi leaves no room for a CUDA context"):
        admitted(pod("a", {"gpuslice.io/memory": "200Mi"}))
    [warning] = warnings(pod("a", {"gpuslice.io/memory": "500Gi"}), cluster)
    assert "largest GPU, which has 40GiB" in warning
    assert warnings(pod("a", SHARE), cluster) == []


def test_a_job_finds_the_variables_of_its_own_dialect(pod):
    def variables(*limits):
        [listed] = report.for_daemon([pods.read(pod("a", *limits))])
        return listed["containers"]["c0"].get("env")

    alibabas = variables({"aliyun.com/gpu-mem": "3"}, {"aliyun.com/gpu-mem": "4"})
    assert (alibabas["ALIYUN_COM_GPU_MEM_POD"], "ALIYUN_COM_GPU_MEM_DEV" in alibabas) == ("7", True)
    assert "CUDA_DEVICE_MEMORY_LIMIT_1" in variables({"gpuslice.io/gpu": "2", "nvidia.com/gpumem": "3000"})
    assert variables(SHARE) is None


def test_a_site_whose_plugin_counted_mib_keeps_its_manifests(pod):
    manifest, table = pod("a", {"aliyun.com/gpu-mem": "16276"}), dialects.with_aliases({"aliyun.com/gpu-mem": "MiB"})
    with pytest.raises(Refusal, match=r"aliases: \{aliyun.com/gpu-mem: MiB\}"):
        pods.read(manifest)
    claim = report.for_daemon([pods.read(manifest, table)], table)[0]["containers"]["c0"]
    assert claim["request"]["memory_mib"] == 16276
    assert [claim["env"][f"ALIYUN_COM_GPU_MEM_{name}"] for name in ("POD", "UNIT")] == ["16276", "MiB"]

    table = dialects.with_aliases({"example.com/vram": "aliyun.com/gpu-mem", "aliyun.com/gpu-mem": "MiB"})
    assert dialects.from_limits({"example.com/vram": "512"}, table).memory_mib == 512
    with pytest.raises(Refusal, match="write MiB or GiB"):
        dialects.with_aliases({"aliyun.com/gpu-mem": "Mi"})


def node_patch(labels=None, annotations=None, **status):
    cards = [{"name": "NVIDIA A100-SXM4-40GB", "total_memory_mib": 40960, "healthy": True}] * 2
    node = {"metadata": {"labels": labels, "annotations": annotations}, "status": status}
    return node_object.patch(node, {"cards": cards}, dialects.RESOURCES)


def test_a_node_is_labelled_as_feature_discovery_would_once_and_no_one_elses_label_changes():
    product, memory, count = (f"nvidia.com/gpu.{name}" for name in ("product", "memory", "count"))
    written = node_patch()["metadata"]
    assert written["labels"] == {product: "NVIDIA-A100-SXM4-40GB", memory: "40960", count: "2"}
    assert node_patch(**written) == node_patch({"nvidia.com/gfd.timestamp": "1"}) == {}
    assert node_patch({product: "by-hand"})["metadata"]["labels"].keys() == {memory, count}


def test_a_removed_plugins_name_is_cleared_once_the_kubelet_has_given_it_up():
    name = "aliyun.com/gpu-mem"
    assert node_patch(capacity={name: "0"}, allocatable={name: "0"})["status"]["allocatable"] == {name: None}
    assert "status" not in node_patch(capacity={name: "80"}, allocatable={name: "0"})


def test_a_node_on_which_containers_cannot_start_takes_no_pod_and_it_and_its_pods_are_told_once(node, pod):
    sound = node("n", shares=[(0, 2048, "a")])["metadata"]["annotations"]["gpuslice.io/report"]
    blocked = json.dumps({**json.loads(sound), "error": "containerd runs runc.", "reason": "RuntimeShimBypassed"})
    with pytest.raises(Refusal, match="containerd runs runc"):
        report.read(blocked)
    news, running = News("n"), {"uid-a": pods.read(pod("a", SHARE))}
    news.after(sound, running)
    told = [
        [(event.about["kind"], event.reason) for event in news.after(text, running)]
        for text in (blocked, blocked, sound)
    ]
    assert told == [[("Node", "RuntimeShimBypassed"), ("Pod", "RuntimeShimBypassed")], [], [("Node", "CardsAvailable")]]


def test_only_the_pods_on_a_failed_gpu_are_told(node, pod):
    def text(**fields):
        made = node("n", shares=[(0, 2048, "a"), (1, 2048, "b")], each=lambda index: fields if index else {})
        return made["metadata"]["annotations"]["gpuslice.io/report"]

    news, running = News("n"), {f"uid-{name}": pods.read(pod(name, SHARE)) for name in "ab"}
    news.after(text(), running)
    told = news.after(text(healthy=False, problem="had Xid 48"), running)
    assert [(event.about["name"], event.reason) for event in told] == [("n", "CardWithdrawn"), ("b", "GpuFailed")]


@pytest.mark.parametrize(("token", "sent", "status"), [("s", "", 401), ("", "Bearer ", 401), ("s", "Bearer s", 503)])
def test_only_the_right_token_gets_as_far_as_the_daemon(tmp_path, token, sent, status):
    (tmp_path / "token").write_text(token)
    assert scrapes.answer("/metrics", sent, tmp_path / "token", str(tmp_path / "none.sock"))[0] == status
