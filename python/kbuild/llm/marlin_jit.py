"""A warning for the gate: Marlin's experts must not be left to JIT on SM 12.x.

Compiled there from `8.0+PTX`, they are reported to give wrong output (vLLM pull request 40923).
"""

from kbuild.resolver.verified import VerifiedUnit
from kbuild.targets.arch import Arch
from kbuild.targets.gpus import Driver, Gpu
from kbuild.targets.verdict import images_taken

_EXPERTS = ("ferrum.cuda.vllm_moe_marlin", "ferrum.cuda.vllm_moe_marlin_ext")
_MAJOR = 12


def marlin_jit_warnings(unit: VerifiedUnit, gpu: Gpu, driver: Driver | None) -> list[str]:
    if unit.manifest.operator not in _EXPERTS or gpu.arch.number // 10 != _MAJOR:
        return []
    taken = images_taken(unit.binary.containers, gpu, driver).values()
    older = {str(image) for image in taken if Arch.from_name(image.arch).number // 10 < _MAJOR}
    return [
        f"{unit.name} runs on {gpu} only by JIT from {ptx}, which is reported to give wrong "
        "output for Marlin's experts; rebuild with 12.0 added to --arch"
        for ptx in sorted(older)
    ]
