"""Admission and the binaries agree: each is asked about the same shapes."""

import ctypes
import re
import struct
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import kbuild
from kbuild.errors import KernelError, MissingCapability
from kbuild.llm import formats
from kbuild.llm.admission.attention import serve_attention
from kbuild.llm.admission.capabilities import from_bundle
from kbuild.llm.admission.products import serve_product
from kbuild.llm.checkpoints.model import Attention, Experts, Projection, Span
from kbuild.llm.formats.weights import StoredWeight
from tests.devices.gpus import A100
from tests.devices.virtual import Mode
from tests.llm.kernels import raw
from tests.support.checkpoints import awq, config, fp8, gpt_oss, gptq

pytestmark = [pytest.mark.units, pytest.mark.slow]
seeded = settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])

TYPES = raw.TYPES | {"f16": raw.TYPES["float16"], "bf16": raw.TYPES["bfloat16"]}
ATTENTION_LAUNCH = struct.Struct("<2I13Q11if2I")
GROUP_IN_KERNEL_NAME = re.compile(r"Li(n?)(\d+)ELb0EE")  # in sixteens; the last number in the name


class Binaries:
    """Calls the entry points with sizes alone. Nothing is computed, so one address serves all."""

    def __init__(self, kernels, cuda):
        self.kernels, self.cuda = kernels, cuda
        self.memory = cuda.zeros(16, "int32")

    def product(self, kind, activation, weight, group, k, n, *, rows=1, act_order=False):
        """The group size of the kernel that is launched, or None for a refusal."""
        needed = ["A", "B", "C", "s", "scratch", "workspace", "sorted_ids", "expert_ids", "padded"]
        needed += {"u4": ["zeros"], "nvfp4": ["global_scale"], "mxfp4": ["bias"]}.get(weight, [])
        needed += ["g_idx", "perm", "a_tmp"] * act_order
        values = defaultdict(int, dict.fromkeys(needed, self.memory))
        values |= {"m": rows, "k": k, "n": n, "lda": k, "group": group, "block": 16, "top_k": 2}
        if kind == "experts":
            export, order, types = raw.experts_export(activation, weight)
            values |= types
        else:
            export, order = "ferrum_marlin_mm", raw.MARLIN_FIELDS
            flags = raw.HAS_ZERO_POINTS * (weight == "u4") + raw.HAS_ACT_ORDER * act_order
            values |= {
                "version": 1,
                "size": raw.MARLIN_LAUNCH.size,
                "a_type": TYPES[activation],
                "b_type": TYPES[weight],
                "s_type": TYPES["fp8" if weight == "nvfp4" else activation],
                "groups": k // group if group > 0 else 1,
                "flags": flags + raw.IS_K_FULL * (group != 0),
            } | dict.fromkeys(["thread_k", "thread_n", "sms"], -1)
        if export not in self.kernels.exports:
            return None
        if not self.launches(lambda: raw.call(self.kernels, export, order, values)):
            return None
        negative, sixteens = GROUP_IN_KERNEL_NAME.search(self.cuda.launches[-1].name).groups()
        return -1 if negative else 16 * int(sixteens)

    def repack(self, export, bits, k, n):
        at, function = self.memory.pointer, self.kernels.function(export)
        if "block_fp8" in export:
            return self.launches(lambda: function(at, at, k, n, 0))
        return self.launches(lambda: function(at, 0, at, k, n, bits, 0, 0, 0))

    def attention(self, activation, kv, query_heads, kv_heads, head_dim):
        """The exports that launch."""
        at, scale = self.memory.pointer, self.memory.pointer * (kv == "fp8")
        strides = (query_heads * head_dim, kv_heads * head_dim * 16, head_dim * 16)
        launch = ATTENTION_LAUNCH.pack(
            *(1, ATTENTION_LAUNCH.size, at, 0, 0, 0, at, at, at, at, 0, at, scale, scale, 0),
            *(TYPES[activation], TYPES[kv], head_dim, 1, query_heads, kv_heads, 1, *strides),
            *(16, 1.0, 0, 0),
        )
        buffer = ctypes.create_string_buffer(launch)
        calls = {"ferrum_vllm_paged_attention_ext": (ctypes.addressof(buffer),)}
        if kv in (activation, "fp8"):
            suffix, scales = ("_fp8", (at, at)) if kv == "fp8" else ("", ())
            calls[f"ferrum_vllm_attention{suffix}"] = (
                *(int(activation == "bf16"), at, at, at, at, *scales, at, at, 16, 1.0),
                *(0, 0.0, 0, 0, 0, 0, 1, query_heads, kv_heads, head_dim, 1, *strides, 0),
            )
        if activation == kv:
            tail = (at, 1, query_heads, 1, *strides, 16, 0)
            name = f"ferrum_vllm_paged_attention_v1_{kv}_h{head_dim}_b16"
            calls[name] = (at, at, at, at, kv_heads, 1.0, at, *tail)
        return {
            name
            for name, arguments in calls.items()
            if name in self.kernels.exports
            and self.launches(lambda n=name, a=arguments: self.kernels.function(n)(*a))
        }

    def launches(self, call):
        self.cuda.launches.clear()
        try:
            call()
        except KernelError:
            return False
        return bool(self.cuda.launches)


@pytest.fixture(scope="module")
def loaded(virtual_device, ferrum_bundle, ferrum_public_key):
    verified = kbuild.verify(ferrum_bundle, trust=[ferrum_public_key])
    return from_bundle(verified), kbuild.load(verified)


@pytest.fixture
def offered(loaded):
    return loaded[0]


@pytest.fixture
def binaries(loaded, cuda):
    cuda.imitate(A100)
    cuda.mode = Mode.RECORD
    return Binaries(loaded[1], cuda)


def served_or_none(serve, *arguments, **request):
    try:
        return serve(*arguments, **request)
    except MissingCapability:
        return None


def assert_launches(served, offered, binaries, rows):
    """As the report has it: its export, its variant's kernel, and the shape after its transform."""
    (traits,) = [
        k.traits for k in offered.kernels if (k.unit, k.variant) == (served.unit, served.variant)
    ]
    if served.kind == "attention":
        assert served.exports[0] in binaries.attention(
            traits["activation"], traits["kv"], **served.shape
        )
        return
    shape = served.transform.padded or served.shape
    k, n, weight, group = shape["k"], shape["n"], traits["weight"], traits["group"]
    act_order = any(each.name == "permutation" for each in served.state)
    assert binaries.repack(served.transform.export, 8 if weight in ("fp8", "u8b128") else 4, k, n)
    assert group == binaries.product(
        served.kind, traits["activation"], weight, group, k, n, rows=rows, act_order=act_order
    )


def multiples(*steps):
    return st.builds(int.__mul__, st.sampled_from(steps), st.integers(1, 12))


ROWS = st.sampled_from([1, 9, 17, 65])
ACTIVATIONS = st.sampled_from(["f16", "f16", "f16", "bf16"])
GROUPS = st.sampled_from([-1, 16, 32, 64, 128, 128, 256])
FORMATS = st.one_of(
    st.builds(
        formats.integers,
        st.just(formats.GPTQ),
        st.sampled_from([4, 4, 4, 8]),
        GROUPS,
        symmetric=st.just(True),
        act_order=st.booleans(),
    ),
    st.builds(formats.integers, st.just(formats.AWQ), st.just(4), GROUPS, symmetric=st.just(False)),
    st.sampled_from([formats.fp8(), formats.fp8((1, 128)), formats.NVFP4_FORMAT]),
)
SYMMETRIC = formats.integers(formats.GPTQ, 4, 128, symmetric=True)


@seeded
@given(
    st.sampled_from(["linear", "experts"]),
    ACTIVATIONS,
    FORMATS,
    multiples(8, 32, 64, 64, 128, 128),
    multiples(8, 32, 64, 64, 128, 128),
    st.sampled_from([1, 2, 4]),
    ROWS,
)
@example("linear", "f16", SYMMETRIC, 4160, 128, 1, 1)
@example("linear", "f16", SYMMETRIC, 128, 64, 2, 1)
@example("linear", "f16", SYMMETRIC, 2**20, 2**12, 1, 1)
@example("linear", "f16", SYMMETRIC, 2**20, 2**12 + 64, 1, 1)
@example("linear", "f16", SYMMETRIC, 128, 2**20 + 64, 1, 1)
@example("experts", "f16", SYMMETRIC, 2**16, 2**15 - 64, 1, 1)
@example("experts", "f16", SYMMETRIC, 2**16, 2**15, 1, 1)
@example("experts", "bf16", formats.MXFP4_FORMAT, 2880, 2880, 1, 1)
@example("experts", "bf16", formats.NVFP4_FORMAT, 768, 2048, 2, 9)
def test_a_shard_is_admitted_as_it_stands_exactly_if_its_entry_point_takes_it(
    offered, binaries, kind, activation, format, k, n, tp, rows
):
    experts = Experts(hidden=n, intermediate=k * tp, count=4, top_k=2)
    product = Projection(
        name="down_proj",
        weight=StoredWeight(format, (n, k * tp)),
        split="K",
        spans=(Span(k * tp),),
        geometry="",
        experts=experts if kind == "experts" else None,
    )
    served = served_or_none(serve_product, product, offered, activation=activation, tp=tp)
    if served:
        assert_launches(served, offered, binaries, rows)

    one_group = format.group >= k * tp and format.values != "nvfp4"
    act_order = format.act_order and not one_group
    group = -1 if one_group else 0 if act_order and tp > 1 else format.group
    can_be_asked = kind == "linear" or not format.act_order
    call = (kind, activation, format.values, group, k, n)
    launch = binaries.product(*call, rows=rows, act_order=act_order) if can_be_asked else None
    taken = launch is not None
    assert bool(served and not served.transform.padded) == taken


@seeded
@given(
    ACTIVATIONS,
    st.sampled_from(["f16", "f16", "bf16", "fp8"]),
    st.sampled_from([1, 2, 6, 8]),
    st.sampled_from([1, 1, 2, 4]),
    st.sampled_from([32, 64, 80, 96, 100, 112, 120, 127, 128, 128, 192, 256, 512]),
)
def test_attention_is_admitted_exactly_if_an_entry_point_takes_it(
    offered, binaries, activation, kv, query_heads, kv_heads, head_dim
):
    shape = {"query_heads": query_heads, "kv_heads": kv_heads, "head_dim": head_dim}
    attention = Attention(layers=(0,), **shape)
    served = served_or_none(
        serve_attention, attention, offered, activation=activation, kv_dtype=kv, tp=1
    )
    launching = binaries.attention(activation, kv, **shape)
    assert served.exports[0] in launching if served else not launching


@st.composite
def models(draw):
    quantization = draw(
        st.one_of(
            st.builds(
                gptq, st.sampled_from([-1, 32, 128]), desc_act=st.booleans(), sym=st.booleans()
            ),
            st.builds(awq, st.sampled_from([64, 128])),
            st.sampled_from([fp8(), fp8(weight_block_size=[128, 128]), gptq(lm_head=True)]),
        )
    )
    family = draw(st.sampled_from(["llama", "phi3", "mixtral", "qwen2_moe", "gpt_oss"]))
    hidden, width = draw(multiples(64, 128)), draw(multiples(32, 128, 512))
    if family == "gpt_oss":
        return gpt_oss(hidden_size=hidden, intermediate_size=width), "experts"
    heads = (8, draw(st.sampled_from([1, 2, 8])))
    others = {"head_dim": draw(st.sampled_from([128, 256])), "moe_intermediate_size": width}
    return config(family, hidden, width, 1, *heads, quantization_config=quantization, **others), ()


def test_all_that_a_report_names_launches(admit, offered, binaries):
    launched = set()

    @settings(max_examples=200)
    @given(models(), st.sampled_from([1, 2, 4]), ROWS)
    def check(model, tp, rows):
        report = served_or_none(admit, model[0], offered=offered, tp=tp, only=model[1])
        for served in report.operations if report else ():
            if served.lowering != "engine":
                assert_launches(served, offered, binaries, rows)
                launched.add((served.kind, bool(served.transform and served.transform.padded)))

    check()
    assert len(launched) == 5, "each kind of operation, and each product with and without padding"
