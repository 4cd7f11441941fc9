"""Takes the tests' tour of every variant in the bundle that `kbuild check` is watching.

It is for the units whose exports are not declared calls. Results are compared with float64.
"""

import itertools
import os
import sys
from pathlib import Path

import kbuild

BUNDLE, TRUST = os.environ["KBUILD_CHECK_BUNDLE"], os.environ["KBUILD_CHECK_TRUST"]


def main():
    sys.path.insert(0, str(Path(__file__).parents[2]))
    os.environ["KBUILD_TEST_BUNDLE"] = BUNDLE  # the tours are listed on import
    from tests.devices.device import real_device
    from tests.llm.kernels import test_repacks as repacks
    from tests.llm.kernels.problems import Problems
    from tests.llm.kernels.tours import TOURS, tour

    device, reason = real_device()  # which `kbuild check` has replaced with the virtual one
    if device is None:
        sys.exit(reason)
    problems = Problems(kbuild.load(kbuild.verify(BUNDLE, trust=TRUST)), device)
    for variant in TOURS:
        print(variant, flush=True)
        for problem in tour(problems, variant):
            problem.check()
    if "vllm_marlin" in problems.kernels.units:
        for bits, shuffled in itertools.product((4, 8), (False, True)):
            repacks.test_the_gptq_repack_gives_the_tiles_that_numpy_does(
                problems, bits, 256, 128, shuffled
            )
        repacks.test_the_block_fp8_repacks_and_their_product(problems, 128, 384)


if __name__ == "__main__":
    main()
