"""The compilers of a build: where they come from, and what they can be used with."""

from kbuild.builder.toolchain.compilers import Toolchain
from kbuild.builder.toolchain.host import find_program

__all__ = ["Toolchain", "find_program"]
