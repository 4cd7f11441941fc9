"""What a kernel can do wrong under the interpreter."""


class KernelFault(AssertionError):
    """An AssertionError, so that code under test does not catch it for one of its own errors."""


class UnknownInstruction(KernelFault):
    pass


class OutOfBounds(KernelFault):
    pass


class Misaligned(KernelFault):
    pass


class Race(KernelFault):
    pass


class Deadlock(KernelFault):
    pass


class Trap(KernelFault):
    pass
