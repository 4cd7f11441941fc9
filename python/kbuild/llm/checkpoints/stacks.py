"""Tensors that hold a product of all the experts of a layer, along their first axis."""

from collections.abc import Mapping

from msgspec import Struct

from kbuild.llm.checkpoints.safetensors import FLOATS, TensorHeader, Tensors

GATE_UP, DOWN = "gate_up_proj", "down_proj"

_LEAVES = {"": "weight", "scale": "weight_scale", "scale_inv": "weight_scale_inv"}
_GRANITE = {GATE_UP: "input_linear", DOWN: "output_linear"}
_DBRX = {GATE_UP: ("w1", "v1"), DOWN: ("w2",)}


class Stack(Struct, frozen=True):
    name: str  # as settings and messages spell it
    holder: str  # the module under which the headers list its tensors
    leaves: Mapping[str, str]  # as stored, by the leaves that a lone module would have
    transposed: bool = False  # each expert's matrices are stored as [K, N]
    is_flat: bool = False  # one expert's rows follow another's, with no axis of their own

    def share(self, headers: Mapping[str, Tensors]) -> Tensors:
        """One expert's tensors, as a lone module would have them."""
        stored = {leaf: headers[self.holder][name] for leaf, name in self.leaves.items()}
        step = -1 if self.transposed else 1
        return {leaf: TensorHeader(t.dtype, t.shape[1:][::step]) for leaf, t in stored.items()}


def find_stack(headers: Mapping[str, Tensors], experts: str, product: str) -> Stack | None:
    """`experts` is a full name, such as `model.layers.0.mlp.experts`."""
    tensors = headers.get(experts, {})
    ends = {n.removeprefix(product).removeprefix("_"): n for n in tensors if n.startswith(product)}
    if ends:
        leaves = {_LEAVES.get(end, end): name for end, name in ends.items()}
        return Stack(f"{experts}.{product}", experts, leaves, _are_transposed(tensors))
    granite = f"{experts.rpartition('.')[0]}.{_GRANITE[product]}"
    if granite in headers:
        return Stack(granite, granite, {leaf: leaf for leaf in headers[granite]})
    dbrx, parts = f"{experts}.mlp", _DBRX[product]
    floats = {name for name, tensor in headers.get(dbrx, {}).items() if tensor.dtype in FLOATS}
    if floats.issuperset(parts):
        return Stack(dbrx, dbrx, {"weight": parts[0]}, is_flat=True)
    return None


def _are_transposed(tensors: Tensors) -> bool:
    """As Qwen3-VL stores FP8. One of the two products may be square, so both are asked."""
    gate_up, down = tensors.get(GATE_UP), tensors.get(DOWN)
    if not (gate_up and down and gate_up.dtype == "F8_E4M3" and len(down.shape) == 3):
        return False
    experts, width, hidden = down.shape
    return gate_up.shape == (experts, hidden, 2 * width)
