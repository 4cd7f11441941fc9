"""Every error that kbuild raises: its facts as fields, its cause and the way out as its text."""

from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(eq_default=False)
class KbuildError(Exception):
    """The base class. A subclass declares its facts as annotations and its text as a template."""

    exit_status: ClassVar[int] = 1
    template: ClassVar[str] = ""

    others: tuple["KbuildError", ...] = ()  # found at the same time; no fact

    # What @dataclass would generate, at a cost of 6 ms to every command's start.
    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        cls._fields += tuple(cls.__annotations__)

    def __init__(self, *values: object, **named: object) -> None:
        vars(self).update(zip(self._fields, values, strict=False), **named)
        complete = all(hasattr(self, name) for name in self._fields)
        if not complete or len(values) > len(self._fields) or named.keys() - self._fields:
            raise TypeError(f"{self.kind} takes {', '.join(self._fields)}")

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def facts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    @property
    def summary(self) -> str:
        return self.template.format(**self.facts)

    @property
    def details(self) -> str:
        """Lines that follow the summary, such as a compiler's output."""
        return ""

    def __str__(self) -> str:
        return f"{self.summary}\n{self.details}" if self.details else self.summary

    def __repr__(self) -> str:
        return (
            f"{self.kind}({', '.join(f'{name}={value!r}' for name, value in self.facts.items())})"
        )

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(self.facts.values())


# Coverage


class MissingArtifact(KbuildError):
    unit: str
    operator: str
    template = (
        "the bundle has no artifact for unit {unit} (operator {operator}); "
        "rebuild with --unit {unit}, or name the units that you need with --unit"
    )


class WrongBackend(KbuildError):
    unit: str
    actual: str
    template = (
        "unit {unit} was built for the backend {actual}; "
        'use a CUDA build of it, or a CPU build where the recipe says device = "cpu"'
    )


class MissingExport(KbuildError):
    unit: str
    export: str
    template = (
        "unit {unit} does not export the function {export}; "
        'define it as extern "C" and rebuild, or take it out of the recipe'
    )
    advice = ""  # no fact: the prototype to write, where the builder knows it

    @property
    def summary(self) -> str:
        return "; ".join(filter(None, (super().summary, self.advice)))


class UnexpectedExport(KbuildError):
    unit: str
    export: str
    template = (
        "unit {unit} exports {export}, which is not required of it; "
        "rebuild the unit, or add the export to the recipe"
    )


# Trust and identity


class BadSignature(KbuildError):
    reason: str
    template = "{reason}"


class ArtifactMismatch(KbuildError):
    file: str
    reason: str
    template = "{file}: {reason}; fetch or build it again"


class FragmentMismatch(KbuildError):
    unit: str
    actual: str
    template = "the binary listed as unit {unit} is really {actual}; build the bundle again"


class ProductMismatch(KbuildError):
    expected: str
    actual: str
    remedy: str = "fetch that release or change the pin"
    template = "expected {expected}, but this is {actual}; {remedy}"


class InvalidArtifact(KbuildError):
    subject: str
    reason: str
    template = "{subject}: {reason}"


class UnsupportedTarget(KbuildError):
    unit: str
    target: str
    reason: str
    remedy: str
    template = "{unit} does not run on {target}: {reason}; {remedy}"


class MissingCapability(KbuildError):
    operation: str
    storage: str
    geometry: str
    requirement: str
    remedy: str = "cannot be built"
    template = "{operation} with {storage} ({geometry}) is refused: {requirement}; {remedy}"


class Unchecked(KbuildError):
    unit: str
    template = (
        "unit {unit} has no signed record of a clean check of these bytes; "
        "run `kbuild check --record` on the bundle, or build it with --check"
    )


class BreakingChange(KbuildError):
    count: int
    first: str
    template = "NEW cannot take the place of OLD: {first}{more}"

    @property
    def summary(self) -> str:
        more = f", and {self.count - 1} more" * (self.count > 1)
        return self.template.format(first=self.first, more=more)


# Loading and calling


class BoundaryMismatch(KbuildError):
    argument: str
    expected: str
    actual: str
    template = "{argument}: expected {expected}, got {actual}"


class AlreadyMaterialized(KbuildError):
    bundle: str
    template = "{bundle} is already loaded; keep the object that the first load returned"


class LoadFailed(KbuildError):
    library: str
    reason: str
    template = "cannot link {library}: {reason}"


class Unloadable(KbuildError):
    library: str
    package: str  # the one at fault
    reason: str
    remedy: str
    template = "{library} does not load: {reason}; {remedy}"


class KernelError(KbuildError):
    export: str
    reason: str
    status: int | None = None
    template = "{export}: {reason}"


# Checking


class KernelFault(KbuildError):
    """A finding of the virtual GPU. Its `kind` is the finding's, such as SharedRace."""

    fault: str
    reason: str
    kernel: str | None = None
    file: str | None = None
    line: int | None = None
    export: str | None = None

    @property
    def kind(self) -> str:
        return self.fault

    @property
    def summary(self) -> str:
        place = f"{self.file}:{self.line}" if self.file else None
        return ": ".join(filter(None, (place, self.kernel, self.reason)))


class WrongResult(KbuildError):
    export: str
    argument: str
    reason: str = "it differs from the reference"
    template = "{export}: {argument} is wrong: {reason}"


class CommandFailed(KbuildError):
    command: str
    status: int
    template = "`{command}` ended with status {status}"


class NothingChecked(KbuildError):
    reason: str
    template = "nothing was checked: {reason}"


# Building


class ToolchainError(KbuildError):
    reason: str
    template = "{reason}"


class SourceUnavailable(KbuildError):
    pin: str
    reason: str
    template = "cannot get the pinned source {pin}: {reason}"


class BuildFailed(KbuildError):
    reason: str
    command: str = ""
    output: str = ""
    template = "{reason}"

    @property
    def details(self) -> str:
        return f"$ {self.command}\n{self.output}".rstrip() if self.command else ""


class WriteFailed(KbuildError):
    path: str
    reason: str
    template = "cannot write {path}: {reason}"


# Wrong usage, or an input that cannot be read


class InvalidUsage(KbuildError):
    reason: str
    exit_status = 2
    template = "{reason}"


class UnreadableInput(KbuildError):
    source: str
    reason: str
    exit_status = 2
    template = "cannot read {source}: {reason}"


class InvalidRecipe(KbuildError):
    recipe: str
    place: str
    reason: str
    exit_status = 2
    template = "{recipe}, at {place}: {reason}"


class InvalidTarget(KbuildError):
    """An architecture, GPU or driver that is misspelt, unknown, or not for this toolkit."""

    spelling: str
    reason: str
    exit_status = 2
    template = "{spelling!r}: {reason}"


# Only on the command line, where no traceback may reach the user


class Interrupted(KbuildError):
    template = "stopped before the end; what was there before is untouched"


class SystemFailure(KbuildError):
    reason: str
    template = "{reason}"


class InternalError(KbuildError):
    reason: str
    template = "{reason}; this is a fault in kbuild, and PYTHONDEVMODE=1 shows where"
