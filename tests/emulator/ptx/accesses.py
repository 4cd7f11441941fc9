"""Loads, stores, copies and atomics. Each one's addresses are checked by `Threads.locate`."""

import numpy as np

from tests.emulator.ptx.faults import Race
from tests.emulator.ptx.floats import on_halves
from tests.emulator.ptx.opcodes import instruction
from tests.emulator.ptx.operands import TYPES
from tests.emulator.ptx.threads import WINDOWS

# One memory that every write reaches at once makes cache hints and most orderings meaningless.
HINTS = r"(?:\.(?:volatile|relaxed|acquire|release|acq_rel|cta|gpu|sys|nc|ca|cg|cs))*"
SPACE = rf"{HINTS}(?:\.(global|shared|local))?{HINTS}"
VALUE = r"(?:\.v(2|4))?\.([bsuf](?:8|16|32|64))"


def cells(threads, space, addresses, size, lanes=None):
    """Memory as an array of `size`-byte cells, and the index of each selected thread's cell."""
    data, offsets = threads.locate(space, addresses, size, lanes)
    return data.view(f"V{size}"), offsets // size


@instruction(rf"ld\.param{VALUE}")
def load_parameter(operands, _, type_name):
    writes = operands.writers(operands[0], type_name)
    name, _, offset = operands[1].strip("[]").partition("+")

    def step(threads):
        raw = threads.parameters[name]
        values = np.frombuffer(raw, TYPES[type_name], len(writes), int(offset or 0))
        for write, value in zip(writes, values, strict=True):
            write(threads, np.full(threads.count, value))

    return step


@instruction(r"st\.global\.([bsu]32)")
def store_plain_word(operands, type_name):
    """It may be a flag for another block, which then has no promise about earlier writes."""
    write = store(operands, "global", None, type_name)
    address, read = operands.address(operands[0]), operands.reader(operands[1], type_name)

    def step(threads):
        write(threads)
        raised = read(threads)[threads.lanes] != 0
        threads.unreleased.update(address(threads)[threads.lanes][raised].tolist())

    return step


@instruction(r"ld\.global\.acquire\.gpu\.([bsu]32)")
def acquire_word(operands, type_name):
    read, address = load(operands, "global", None, type_name), operands.address(operands[1])

    def step(threads):
        if not threads.unreleased.isdisjoint(address(threads)[threads.lanes].tolist()):
            raise Race("a flag that is acquired was set by a plain store, with no release")
        read(threads)

    return step


@instruction(rf"ld{SPACE}{VALUE}")
def load(operands, space, _, type_name):
    writes, address = operands.writers(operands[0], type_name), operands.address(operands[1])
    dtype = TYPES[type_name]

    def step(threads):
        memory, indices = cells(threads, space, address(threads), dtype.itemsize * len(writes))
        values = memory[indices].view(dtype).reshape(-1, len(writes)).T.copy()
        for write, row in zip(writes, values, strict=True):
            write(threads, row)

    return step


@instruction(rf"st{SPACE}{VALUE}")
def store(operands, space, _, type_name):
    address, reads = operands.address(operands[0]), operands.readers(operands[1], type_name)
    size = TYPES[type_name].itemsize * len(reads)

    def step(threads):
        memory, indices = cells(threads, space, address(threads), size)
        values = np.array([read(threads) for read in reads]).T[threads.lanes]
        memory[indices] = np.ascontiguousarray(values).view(memory.dtype).ravel()
        threads.global_writes += space != "shared"

    return step


@instruction(r"cp\.async\.c[ag]\.shared\.global")
def copy_to_shared(operands):
    target_text, source_text, size_text = operands.texts
    target, source = operands.address(target_text), operands.address(source_text)
    size = operands.literal(size_text)

    def step(threads):
        origin, origin_indices = cells(threads, "global", source(threads), size)
        shared, shared_indices = cells(threads, "shared", target(threads), size)
        if threads.copies:
            threads.copies.issue(threads.lanes, shared, shared_indices, origin[origin_indices])
        else:
            shared[shared_indices] = origin[origin_indices]

    return step


@instruction(r"cp\.async\.(commit_group|wait_group|wait_all)")
def order_copies(operands, action):
    spared_groups = operands.literal(operands[0]) if action == "wait_group" else 0

    def step(threads):
        if threads.copies and action != "wait_group":
            threads.copies.commit(threads.lanes)
        if threads.copies and action != "commit_group":
            threads.copies.wait(threads.lanes, spared_groups)

    return step


@instruction(r"fence\.\w+\.gpu|membar\.gl")
def order_accesses(operands):
    return lambda threads: None


@instruction(r"cvta(\.to)?\.(global|shared|local)\.u64")
def convert_address(operands, from_generic, space):
    shift = np.subtract if from_generic else np.add
    return operands.compute(lambda address: shift(address, WINDOWS[space]), "u64")


@instruction(rf"(atom|red){SPACE}\.(add|cas)(?:\.noftz)?\.([bsuf]32|b?f16x2)")
def atomic(operands, kind, space, name, type_name):
    texts = operands.texts if kind == "atom" else ["_", *operands.texts]
    update = np.add if name == "add" else lambda old, test, new: np.where(old == test, new, old)
    if type_name.endswith("x2"):
        update, type_name = on_halves(update, type_name.removesuffix("x2")), "b32"
    write, address = operands.writer(texts[0], type_name), operands.address(texts[1])
    reads = [operands.reader(text, type_name) for text in texts[2:]]

    def step(threads):
        memory, indices = cells(threads, space, address(threads), 4)
        memory = memory.view(TYPES[type_name])
        values = [read(threads)[threads.lanes] for read in reads]
        old, waiting = np.empty_like(values[0]), np.arange(len(indices))
        while len(waiting):  # threads that share an address take turns
            first = np.unique(indices[waiting], return_index=True)[1]
            turn, waiting = waiting[first], np.delete(waiting, first)
            old[turn] = memory[indices[turn]]
            memory[indices[turn]] = update(old[turn], *[value[turn] for value in values])
        write(threads, old)
        threads.global_writes += 1

    return step
