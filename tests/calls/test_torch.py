"""torch's tensors in declared calls, and declared calls as torch's operators."""

import pytest
import torch

import kbuild

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")]


@pytest.fixture(scope="module")
def ops(loaded):
    return loaded.torch_ops()


def test_the_types_that_numpy_lacks(declare):
    call = declare("T: bf16|e4m3|e5m2|bool, x: T[2]")
    kinds = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.bool
    assert [call(torch.empty(2, dtype=kind))[0] for kind in kinds] == [0, 1, 2, 3]


def test_a_weight_is_read_but_not_written_behind_autograds_back(calls):
    weight = torch.nn.Parameter(torch.ones(2))
    assert calls.axpy(2.0, weight, torch.ones(2)).tolist() == [3, 3]
    with pytest.raises(ValueError, match=r"axpy: y: .* got one that requires grad; detach it"):
        calls.axpy(2.0, torch.ones(2), weight)
    with torch.no_grad():
        assert calls.axpy(2.0, torch.ones(2), weight).tolist() == [3, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2, device="meta"),
        lambda: torch.ones(2).to_sparse(),
        lambda: torch.ones(1).expand(2),
        lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(2)),
    ],
    ids=["meta", "sparse", "expanded", "fake"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tensor_whose_values_are_not_in_its_memory(calls, make):
    with pytest.raises((TypeError, ValueError), match="axpy: x: expected"):
        calls.axpy(2.0, make(), torch.ones(2))


def test_operators_are_registered_once_and_never_replaced(built, loaded, ops):
    assert loaded.torch_ops() is ops is torch.ops.demo_calls
    with pytest.raises(RuntimeError, match=r"torch\.ops\.demo_calls\.\w+ is taken"):
        kbuild.load(kbuild.verify(built.out, trust=built.key.public)).torch_ops()


def integers(count):
    return torch.arange(count, dtype=torch.int32)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("axpy", lambda: (2.0, torch.ones(4), torch.ones(4))),
        ("row_sums", lambda: (torch.zeros(2), torch.ones(2, 8)[:, :5])),
        ("split", lambda: (integers(5), integers(2))),
        ("split", lambda: (integers(5), integers(2), integers(3))),
        ("words", lambda: (torch.ones(2), 3.0, torch.ones(2))),
    ],
)
def test_opcheck(ops, name, arguments):
    results = torch.library.opcheck(getattr(ops, name).default, arguments())
    assert set(results.values()) == {"SUCCESS"}


def test_a_whole_graph_compiles_once_for_every_size(ops):
    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def step(x):
        y, sums = x + 1, x.new_empty(())
        ops.axpy(2.0, x, y)
        ops.words(y, 10.0, out := torch.empty_like(y), p0=x.shape[0])
        ops.row_sums(sums, out, scale=0.5)
        return sums

    assert step(torch.ones(3)).item() == 3 * 43 / 2
    with torch.compiler.set_stance("fail_on_recompile"):
        assert step(torch.ones(8)).item() == 8 * 48 / 2


def test_autograd_learns_of_an_operators_write(ops):
    x, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (x * saved).sum()
    ops.axpy(1.0, torch.ones(2), saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
