"""The compiler's and the linker's arguments. None names a folder of the building machine.

A unit's flags are nvcc's. Each also goes where nvcc would send it: to the compiles of C and C++
sources, or to the link.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kbuild.targets.arch import Target

LANGUAGES = {".cu": "CUDA", ".cpp": "CXX", ".cc": "CXX", ".cxx": "CXX", ".c": "C"}
MODULES = (".ptx", ".cubin")  # sources that are GPU code alone
DEBUG = ("-lineinfo", "-g")

_OPTIMISED = ("-O3", "-DNDEBUG")
_HOST = ("-fPIC", "-Wno-builtin-macro-redefined")  # the generated macros fix __TIMESTAMP__

_SHORT_NAMES = {
    "--compiler-options": "-Xcompiler",
    "--linker-options": "-Xlinker",
    "--ptxas-options": "-Xptxas",
    "--nvlink-options": "-Xnvlink",
    "--archive-options": "-Xarchive",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--optimize": "-O",
    "--debug": "-g",
    "--profile": "-pg",
    "--disable-warnings": "-w",
}
# What nvcc makes of these options for its host compiler.
_TRANSLATED = {
    ("-Werror", "all-warnings"): "-Werror",
    ("-default-stream", "per-thread"): "-DCUDA_API_PER_THREAD_DEFAULT_STREAM=1",
}
_LIKE_THE_HOSTS = re.compile(r"-[fmW].+|-g(gdb)?\d?|-pg|-w|-pthread|-pedantic.*")
_ONLY_NVCCS = re.compile(
    r"-(ftz|fmad|fatbin|forward-.*|fdevice-.*|maxrregcount|machine|Wno-deprecated-gpu-targets"
    r"|Wdefault-stream-launch|Wmissing-launch-bounds|Wext-lambda-captures-this)"
)
_NVCC_WARNING_KINDS = re.compile(r"cross-execution|.*-launch|ext-lambda")
_NVCC_LINK_ONLY = {"-cudart", "-cudadevrt", "-Xarchive"}
_RECORDING_PATHS = {"-G", "-device-debug", "-lineinfo", "-generate-line-info"}
_FOR_DEVICE_CODE = {
    *("-Xptxas", "-Xnvlink", "-maxrregcount", "-fmad", "-allow-unsupported-compiler"),
    *_RECORDING_PATHS,
}
# At a link, gcc adds code for these that changes the rounding of the whole process.
_FAST_MATH = {"-ffast-math", "-Ofast", "-funsafe-math-optimizations"}
# It would leave the system's headers out of the list of what a compile read.
_PARTIAL_LISTING = re.compile(r"(?<![^=,])(-MMD|--generate-nonsystem-dependencies-with-compile)\b")


class _Option(NamedTuple):
    name: str  # with one dash
    value: str
    written: str


def cuda_flags(
    targets: Sequence[Target], toolkit: tuple[int, int], macros: str, own: Sequence[str]
) -> list[str]:
    """`own` are the unit's flags. They come last, and replace the default -std and -O."""
    named = tuple({"-std", "-O"} & {option.name for option in _options(own)})
    flags = [flag for flag in ("-std=c++17", *_OPTIMISED) if not flag.startswith(named)]
    flags += [f"-Xcompiler={','.join(_HOST)}", "-Xfatbin=-compress-all"]
    # Given to the host preprocessor, the macros come before nvcc's own cuda_runtime.h, as -D does,
    # and their values never pass through the shell that nvcc starts its tools with.
    flags.append(f"-Xcompiler=-imacros,{macros}")
    if toolkit >= (12, 8):
        # Or a kernel template instantiated in one file cannot be launched from another.
        flags.append("-static-global-template-stub=false")
    return [*flags, *_images(targets), *(_PARTIAL_LISTING.sub("-MD", flag) for flag in own)]


def device_flags(targets: Sequence[Target], own: Sequence[str]) -> list[str]:
    """For nvcc on PTX, or on objects to link."""
    heeded = (option for option in _options(own) if option.name in _FOR_DEVICE_CODE)
    passed = (word for option in heeded for word in option.written.split())
    return ["-Xfatbin=-compress-all", *_images(targets), *passed]


def _images(targets: Sequence[Target]) -> Iterator[str]:
    for target in targets:
        # Each from its own virtual architecture, so that no GPU gets another's code paths.
        images = [str(target.arch)] * target.sass + [target.arch.ptx_name] * target.ptx
        yield from (f"-gencode=arch={target.arch.ptx_name},code={image}" for image in images)


def records_paths(own: Sequence[str]) -> bool:
    return any(option.name in _RECORDING_PATHS for option in _options(own))


def fixed_names(job: str, toolkit: tuple[int, int], own: Sequence[str]) -> list[str]:
    """nvcc names what is static or anonymous by the source's absolute path, and by chance."""
    flags = [f"-X{tool}=--orig_src_path_name={job}" for tool in ("cudafe", "cicc")]
    if toolkit >= (13, 0) and all(option.name != "-frandom-seed" for option in _options(own)):
        flags.append(f"-frandom-seed={job}")
    return flags


def host_flags(language: str, own: Sequence[str]) -> list[str]:
    dialect = ["-x", "c", "-std=gnu11"] if language == "C" else ["-x", "c++", "-std=c++17"]
    passed = [flag for option in _options(own) for flag in _for_the_host(option)]
    other = r"-std=(c|gnu)\+\+" if language == "C" else r"-std=(c|gnu)\d"
    return [*dialect, *_OPTIMISED, *_HOST, *(each for each in passed if not re.match(other, each))]


def link_flags(
    version_script: str, own: Sequence[str], debug: bool = False, symbol_table: bool = False
) -> list[str]:
    stripping = "--discard-all" if symbol_table else "--strip-all"
    return [
        f"-Wl,--version-script={version_script}",
        "-Wl,-z,defs",  # an undefined function fails here, not at import
        "-Wl,-z,noexecstack,-z,relro",
        "-Wl,--as-needed",
        # nvcc's local symbols, and a build id made from them, differ from run to run.
        *([] if debug else [f"-Wl,{stripping},--build-id=none"]),
        *(flag for option in _options(own) for flag in _for_the_link(option)),
    ]


def warnings_about(own: Sequence[str], has_cuda: bool, relocatable: bool = False) -> Iterator[str]:
    """Flags that do not do what their author expects."""
    for option in _options(own):
        if option.name in _NVCC_LINK_ONLY:
            yield f"{option.written} has no effect, since the host compiler links a unit"
        elif option.name == "-Xnvlink" and not relocatable:
            yield f"{option.written} has no effect without `relocatable = true`"
        elif not (has_cuda or _for_the_host(option) or _for_the_link(option)):
            yield f"{option.written} has no effect, since it reaches no CUDA source"
        elif option.name in _RECORDING_PATHS:
            yield f"{option.written} records where the sources lie, so other checkouts differ"
        elif re.search(r"-m(arch|cpu)=native", option.written):
            yield f"{option.written} makes code that may run on this machine's processor alone"


def _options(own: Sequence[str]) -> list[_Option]:
    """Each option with its value, whether they are written as one argument or as two."""
    options: list[_Option] = []
    for word in (_PARTIAL_LISTING.sub("-MD", each) for each in own):
        last = options[-1] if options and not options[-1].value else None
        if last and (last.name.startswith("-X") or not word.startswith("-")):
            options[-1] = _Option(last.name, word, f"{last.written} {word}")
        elif joined := re.fullmatch(r"(-[DU]|-O(?=[\dsgz]$|fast$)|-Wl(?=,))[=,]?(.*)", word):
            options.append(_Option(joined[1], joined[2], word))
        else:
            name, _, value = word.partition("=")
            options.append(_Option(_SHORT_NAMES.get(name, re.sub("^--", "-", name)), value, word))
    return options


def _for_the_host(option: _Option) -> list[str]:
    name, value, _ = option
    if name == "-Xcompiler":
        return value.split(",")
    if name in ("-D", "-U", "-O"):
        return [name + value]
    if translated := _TRANSLATED.get((name, value)):
        return [translated]
    nvccs = _ONLY_NVCCS.fullmatch(name) or (name == "-Werror" and _NVCC_WARNING_KINDS.search(value))
    if name == "-std" or (_LIKE_THE_HOSTS.fullmatch(name) and name != "-Wl" and not nvccs):
        return [f"{name}={value}" if value else name]
    return []


def _for_the_link(option: _Option) -> list[str]:
    if option.name in ("-Xlinker", "-Wl"):
        return [f"-Wl,{option.value}"]
    return [flag for flag in _for_the_host(option) if flag not in _FAST_MATH]
