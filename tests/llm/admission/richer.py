"""The built-in recipe with a unit of kernels that it does not have."""

from kbuild.llm.ferrum import BUILT_IN_RECIPE

_UNIT = """
[units.more]
operator = "ferrum.cuda.more"
sources = ["more.cu"]
exports = ["more_attention", "more_experts"]

[[units.more.variants]]
name = "{activation}_kv{kv}_h{head_size}"
source = "more.cu"
traits.operation = "attention"
traits.exports = "more_attention"
traits.activation = ["f16", "bf16"]
traits.kv = ["f16", "bf16", "fp8"]
traits.head_size = [64, 80, 96, 128, 256]
FEATURES

[[units.more.variants]]
name = "{activation}_{weight}_g{group}"
source = "more.cu"
traits.operation = "experts"
traits.exports = "more_experts"
traits.activation = ["f16", "bf16"]
traits.weight = ["u4b8", "u4", "u8b128", "fp8", "nvfp4"]
traits.group = [-1, 16, 32, 64, 128]
"""


def write_richer_recipe(folder, features=("window", "softcap", "sinks", "alibi")):
    traits = "\n".join(f"traits.{name} = 1" for name in features)
    (folder / "more.cu").write_text("__global__ void kernel() {}\n")
    recipe = folder / "richer.toml"
    recipe.write_text(BUILT_IN_RECIPE.read_text() + _UNIT.replace("FEATURES", traits))
    return recipe
