"""The process in which one declared export is called, so that a crash or a hang ends only that.

checker/checking.py starts it on the virtual GPU, with an `Assignment`, and reads its events.
"""

import ctypes
import json
import os
import random
import resource
import signal
import sys
import warnings
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec
import numpy as np

from kbuild.calls.binding import OpenUnit, bind
from kbuild.calls.errors import CallFailed
from kbuild.calls.parser import parse
from kbuild.checker import inside
from kbuild.checker.arrays import CudaRuntime
from kbuild.checker.cases import Case, example_cases, generated_cases
from kbuild.checker.inputs import AuthorFault, AuthorFunction, Skip, made_inputs, random_inputs
from kbuild.checker.jobs import (
    Assignment,
    Began,
    Called,
    Compared,
    Ended,
    Event,
    Failed,
    Noted,
    encoded,
    fault_of,
)
from kbuild.checker.report import report_of
from kbuild.checker.trial import Callee, Mistake, Trial, expected_results
from kbuild.errors import InvalidRecipe, KbuildError, KernelError, NothingChecked, WrongResult
from kbuild.runtime import cuda_libraries
from kbuild.runtime.sealing import SealedUnit

# After these, each further case would only take as long to say the same.
_FINAL = {"Deadlock", "InstructionLimit", "Unsupported", "InvalidPtx"}
# Warp instructions. A kernel that took more so far is not linear, and would not end on a huge case.
_STILL_LINEAR = 1_000_000
_SET_PARENT_DEATH_SIGNAL = 1


class _Examination:
    def __init__(self, job: Assignment, tell: Callable[[Event], None]) -> None:
        self._job, self._tell = job, tell
        self._declaration = parse(job.call.signature)
        self._make = self._function("inputs", job.call.inputs)
        self._reference = self._function("reference", job.call.reference)
        self._seen: set[object] = set()

    def run(self) -> None:
        for number, (case, is_example) in enumerate(list(self._cases())):
            if case.huge and self._instructions_so_far() > _STILL_LINEAR:
                continue
            seeds = [self._job.seed, zlib.crc32(self._job.export.encode()), number]
            try:
                errors = self._errors_in(case, number, np.random.default_rng(seeds))
            except Skip as reason:
                self._once(str(reason), Noted(f"some or all calls were skipped: {reason}"))
                continue
            except AuthorFault as fault:
                # Most NumPy code refuses an empty array somewhere, as in `max`.
                is_empty = not all(case.integers[size] for size in self._declaration.sizes)
                if is_example or not (fault.raised and is_empty):
                    raise AuthorFault(fault.key, f"{fault}, with {case}") from fault
                self._once(fault.key, Noted(f"with {case}, nothing was compared: {fault}"))
                continue
            for error in errors:
                place = (
                    getattr(error, name, None) for name in ("argument", "kernel", "file", "line")
                )
                self._once((error.kind, *place), Failed.of(error))
            if _FINAL.intersection(error.kind for error in errors):
                return

    def _cases(self) -> Iterator[tuple[Case, bool]]:
        job = self._job
        generated = generated_cases(self._declaration, partly_empty=not self._make)
        if not generated and not job.call.examples:
            reason = f"no sizes were found that satisfy the `where` of {job.export}"
            raise NothingChecked(f"{reason}; give some as its `examples` in the recipe")
        for size in () if job.call.examples or self._make else self._declaration.sizes:
            if not any(case.integers[size] for case in generated):
                self._tell(Noted(f"{size} was 0 in every call; give another in `examples`"))
        yield from ((case, False) for case in generated)
        for place, example in enumerate(job.call.examples):
            if not (cases := example_cases(self._declaration, example)):
                reason = "no other sizes and strides were found with which it satisfies `where`"
                raise AuthorFault(f"examples[{place}]", reason)
            yield from ((case, True) for case in cases)

    def _errors_in(self, case: Case, number: int, rng: np.random.Generator) -> list[KbuildError]:
        export, callee = self._job.export, self._callee
        inputs = random_inputs(self._declaration, case, rng)
        if self._make:
            self._tell(Began(f"{self._job.call.inputs}, with {case}"))
            random.seed(seed := int(rng.integers(2**32)))
            np.random.seed(seed)
            variants = deque(each.traits for each in self._job.manifest.variants)
            variants.rotate(-number)  # so that taking the first reaches each in turn
            inputs = made_inputs(self._make, inputs, rng, variants)
            case = inputs.case
        self._tell(Began(f"the call with {case}"))
        self._tell(Called())
        errors: list[KbuildError] = []
        mistakes: list[Mistake] = []
        try:
            trial = Trial(callee, inputs)
            mistakes += trial.memory_mistakes()
        except (CallFailed, KernelError) as error:
            advice = "if it is not meant for these arguments, say so with `where`"
            errors.append(
                KernelError(export, f"{error.reason}, with {case}; {advice}", error.status)
            )
        # A status or a value that follows from a finding is no news.
        if findings := inside.claim_findings():
            errors, mistakes = [fault_of(each, export, str(case)) for each in findings], []
        if errors:
            inside.recover()
        elif self._reference and not mistakes:
            self._tell(Began(f"{self._job.call.reference}, with {case}"))
            expected = expected_results(self._reference, inputs)
            mistakes += trial.value_mistakes(
                self._reference, expected, self._job.call.tolerance, rng
            )
            self._tell(Compared(tuple(name for name in expected if expected[name].size)))
        return errors + [WrongResult(export, name, f"{why}, with {case}") for name, why in mistakes]

    @cached_property
    def _callee(self) -> Callee:
        job, manifest = self._job, self._job.manifest
        self._tell(Began(f"the linking of {manifest.library}"))
        cuda_libraries.provide(manifest.needed)
        library = Path(job.library).read_bytes()
        unit = SealedUnit(manifest.unit, library, manifest.operator, manifest.abi_version)
        linked = OpenUnit(manifest.unit, manifest.backend, manifest.calls, unit.symbol)
        call = bind(job.export, linked)
        if manifest.backend == "cpu":
            return Callee(call, None)
        cuda = CudaRuntime()
        return Callee(call, cuda, cuda.new_stream() if self._declaration.takes_stream else None)

    def _function(self, key: str, spelling: str | None) -> AuthorFunction | None:
        if spelling is None:
            return None
        self._tell(Began(f"the import of {spelling}"))
        return AuthorFunction(key, spelling, Path(self._job.recipe).parent)

    def _instructions_so_far(self) -> int:
        return report_of(Path(self._job.journal).read_bytes(), 0).warp_instructions

    def _once(self, key: object, event: Event) -> None:
        if key not in self._seen:
            self._seen.add(key)
            self._tell(event)


def main(job_file: str, descriptor: str) -> None:
    job = msgspec.convert(json.loads(Path(job_file).read_bytes()), Assignment)
    pipe = Connection(int(descriptor), readable=False)
    os.set_inheritable(pipe.fileno(), False)

    def tell(event: Event) -> None:
        pipe.send_bytes(encoded(event))

    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)  # or a hang would outlive it
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore", RuntimeWarning)  # NaN is a value like any other here
    try:
        _Examination(job, tell).run()
    except AuthorFault as fault:
        place = f"units.{job.manifest.unit}.calls.{job.export}.{fault.key}"
        tell(Failed.of(InvalidRecipe(job.recipe, place, str(fault))))
    except KbuildError as error:
        tell(Failed.of(error))
    except MemoryError:
        tell(Failed.of(KernelError(job.export, "its tensors do not fit this machine's memory")))
    tell(Ended())


if __name__ == "__main__":
    main(*sys.argv[1:])
