import tomllib

import msgspec
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from kbuild.errors import UnsupportedTarget
from kbuild.targets.arch import Arch
from kbuild.targets.gate import require_driver, require_gpus
from kbuild.targets.gpu_code import Container, Image, merge_alike
from kbuild.targets.gpus import Driver, Gpu, parse_driver, parse_gpu
from kbuild.targets.releases import undotted
from kbuild.targets.table import CAPABILITIES, RELEASES
from kbuild.targets.verdict import judge


def container(names, isa="8.8", compression="none", toolkit="12.9", **fields):
    images = (
        Image("sass", name, None, compression)
        if name.startswith("sm_")
        else Image("ptx", name.replace("compute_", "sm_"), isa, compression)
        for name in names.split()
    )
    return Container(tuple(images), toolkit, **fields)


def verdict(containers, gpu, driver=None):
    return judge(containers, parse_gpu(gpu), driver and parse_driver(driver))


@pytest.mark.parametrize(
    ("images", "answers"),
    [
        ("sm_80", {"7.5": "no", "8.0": "yes", "8.9": "yes", "8.7": "no", "9.0": "no"}),
        ("sm_86", {"8.0": "no", "8.6": "yes"}),
        ("sm_87", {"8.7": "yes", "8.9": "no"}),
        ("sm_80 compute_80", {"7.5": "no", "8.6": "yes", "8.7": "jit", "13.0": "jit"}),
        ("sm_80 sm_90a", {"9.0": "yes", "10.0": "no"}),
        ("sm_100a compute_100a", {"10.0": "yes", "10.3": "no", "12.0": "no"}),
        ("sm_100f", {"10.0": "yes", "10.3": "yes", "10.7": "yes", "10.1": "no", "11.0": "no"}),
        ("compute_103f", {"10.0": "no", "10.3": "jit", "10.7": "jit", "12.0": "no"}),
        ("sm_120f compute_120f", {"12.0": "yes", "12.1": "yes", "13.0": "no"}),
    ],
)
def test_architectures(images, answers):
    assert {gpu: verdict([container(images)], gpu).runs for gpu in answers} == answers


def test_a_refusal_lists_what_there_is_and_the_way_out():
    answer = verdict([container("sm_80 sm_90a compute_90a")], "B200")
    assert "SASS for sm_80, sm_90a and PTX for sm_90a" in answer.reason
    assert "rebuild with 10.0" in answer.remedy


def test_ptx_newer_than_the_driver():
    built = [container("sm_80 compute_80")]
    refused = verdict(built, "9.0", "12.8")
    assert refused.runs == "no"
    assert "CUDA 12.9" in refused.reason
    assert "CUDA 12.8" in refused.reason
    assert "driver 575" in refused.remedy
    assert verdict(built, "8.6", "12.8").runs == "yes"
    assert verdict(built, "9.0", "575.51.03").runs == "jit"


@pytest.mark.parametrize(
    ("built", "gpu", "too_old", "enough", "cause"),
    [
        (container("sm_80", compression="zstd"), "8.0", "12.3", "12.4", "zstd"),
        (container("sm_80", compression="lz4"), "8.0", "11.8", "12.0", "CUDA 12.9"),
        (container("sm_80", toolkit="13.2"), "8.0", "12.9", "13.0", "CUDA 13.2"),
        (container("compute_80", "8.5", toolkit="12.6"), "8.0", "12.4", "12.5", "ISA 8.5"),
        (container("compute_80", "10.1", toolkit="14.1"), "8.0", "14.0", "14.1", "ISA 10.1"),
        (container("compute_80", "8.0", toolkit="12.0"), "B200", "12.6", "12.8", "sm_100 GPU"),
    ],
)
def test_the_oldest_driver(built, gpu, too_old, enough, cause):
    refused = verdict([built], gpu, too_old)
    assert refused.runs == "no"
    assert cause in refused.reason
    assert verdict([built], gpu, enough).ok
    assert verdict([built], gpu).needs_cuda == enough


def test_each_container_is_judged_apart():
    built = [container("sm_80 sm_90 compute_90", count=65), container("sm_90a")]
    assert [verdict(built, gpu).runs for gpu in ("9.0", "8.0", "7.5")] == ["yes", "partly", "no"]
    assert "1 of 66 containers" in verdict(built, "10.0").reason


def test_a_container_without_kernels_neither_helps_nor_harms():
    stub = container("sm_75 sm_80", has_kernels=False)
    built = [container("sm_80 compute_80"), stub]
    assert [verdict(built, gpu).runs for gpu in ("9.0", "7.5")] == ["jit", "no"]
    assert verdict([stub], "9.0").runs == "yes"


def test_relocatable_ptx_stands_in_for_the_linked_container_alone():
    linked = container("sm_80", linkage="linked")
    with_ptx = container("sm_80 compute_80", linkage="relocatable")
    without = container("sm_80", linkage="relocatable")
    assert verdict([linked, with_ptx], "8.0").runs == "yes"
    assert verdict([linked, with_ptx], "9.0").runs == "jit"
    assert verdict([linked, with_ptx], "9.0", "12.8").runs == "no"
    assert verdict([linked, with_ptx, without], "9.0").runs == "no"
    assert verdict([linked, with_ptx, container("sm_80")], "9.0").runs == "partly"


CONTAINERS = st.lists(
    st.builds(
        container,
        st.lists(
            st.sampled_from(["sm_75", "sm_80", "sm_90a", "sm_100f", "compute_80", "compute_90a"]),
            min_size=1,
        ).map(" ".join),
        st.sampled_from(["7.8", "8.5", "9.0"]),
        st.sampled_from(["none", "lz4", "zstd"]),
        st.sampled_from([None, "11.8", "12.6", "13.0"]),
        has_kernels=st.booleans(),
        linkage=st.sampled_from(["whole", "linked", "relocatable"]),
    ),
    min_size=1,
    max_size=4,
)


@pytest.mark.slow
@given(CONTAINERS, st.sampled_from(list(CAPABILITIES)))
def test_a_newer_driver_never_makes_it_worse(containers, number):
    gpu = Gpu(Arch(number))
    answers = [judge(containers, gpu, Driver(release.cuda)) for release in RELEASES]
    ranks = [("no", "partly", "jit", "yes").index(answer.runs) for answer in answers]
    assert ranks == sorted(ranks)
    best = judge(containers, gpu)
    assert answers[-1] == best
    assert all(answer.remedy for answer in answers if answer.runs != "yes")
    if best.needs_cuda:
        assert judge(containers, gpu, Driver(undotted(best.needs_cuda))).runs == best.runs


@pytest.mark.slow
@given(CONTAINERS)
def test_containers_survive_a_toml_file(containers):
    folded = merge_alike(containers * 30)
    text = tomli_w.dumps({"containers": msgspec.to_builtins(folded)})
    assert msgspec.convert(tomllib.loads(text)["containers"], tuple[Container, ...]) == folded
    assert len(folded) == len(set(containers))
    assert sum(one.count for one in folded) == 30 * len(containers)


def test_the_gate_names_the_unit_and_the_gpu():
    gpus = [Gpu(Arch(86), "A10", 0), Gpu(Arch(75), "T4", 1)]
    require_gpus("a", [container("sm_75 sm_80")], gpus)
    with pytest.raises(UnsupportedTarget) as caught:
        require_gpus("b", [container("sm_80")], gpus)
    assert (caught.value.unit, caught.value.target) == ("b", "GPU 1, T4 (sm_75)")


def test_the_gate_without_jit():
    built, gpus = [container("sm_80 compute_80")], [parse_gpu("H100")]
    require_gpus("a", built, gpus)
    with pytest.raises(UnsupportedTarget, match="without JIT"):
        require_gpus("a", built, gpus, no_jit=True)


def test_the_gate_with_a_driver_alone():
    built = [container("sm_80 compute_80", "9.2", toolkit="13.2")]
    require_driver("a", built, parse_driver("580"))
    with pytest.raises(UnsupportedTarget, match=r"CUDA 13.0 \(driver 580\) or later"):
        require_driver("a", built, parse_driver("575"))
