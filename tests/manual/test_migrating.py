"""What docs/how-to/migrating.md says is ignored or refused, is."""

import pytest

from gpuslice.dialects import from_env
from gpuslice.kube.webhook import admission
from gpuslice.request import Refusal
from tests.manual.pages import ROOT

PAGE = (ROOT / "docs/how-to/migrating.md").read_text()
HAMI = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "2048"}


def verdict(name):
    (row,) = [line for line in PAGE.splitlines() if line.startswith("|") and f"`{name}`" in line.split("|")[1]]
    return row.split("|")[2]


def admit(limits, **annotations):
    container = {"name": "main", "resources": {"limits": limits}}
    return admission.patch({"metadata": {"annotations": annotations}, "spec": {"containers": [container]}})


@pytest.mark.parametrize("name", ["AMP_USE_HOST_DAEMON", "ALIYUN_COM_GPU_MEM_RESERVED", "GPU_POLICY"])
def test_a_variable_that_is_called_ignored_changes_no_request(name):
    share = {"GPU_IDX": "0", "GPU_CONTAINER_MEM": "2048"}
    assert "ignored" in verdict(name)
    assert (from_env({name: "1"}), from_env({**share, name: "1"})) == (None, from_env(share))


@pytest.mark.parametrize("name", ["nvidia.com/vgpu-mode", "hami.io/device-scoring-weights"])
def test_an_annotation_that_is_called_ignored_changes_no_pod(name):
    assert "ignored" in verdict(name)
    assert admit(HAMI, **{name: "mig"}) == admit(HAMI)


@pytest.mark.parametrize("policy", ["mutex", "numa", "binpack,numa"])
def test_hami_s_other_policies_are_refused(policy):
    assert "refused" in verdict("hami.io/gpu-scheduler-policy")
    with pytest.raises(Refusal, match="is unknown"):
        admit(HAMI, **{"hami.io/gpu-scheduler-policy": policy})


def test_ccse_s_names_take_a_count_of_cards():
    changes = admit({"daliqc.cn/gpu-memory": "2048", "daliqc.cn/gpu-core.percentage": "30", "gpuslice.io/gpu": "2"})
    (resources,) = [change["value"] for change in changes if change["path"].endswith("/resources")]
    assert resources["limits"]["gpuslice.io/total-memory"] == "4096Mi"
