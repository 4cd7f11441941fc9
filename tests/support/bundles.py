"""The one bundle factory: tiny real units from gcc, real signatures, and ways to spoil them.

key = make_key(tmp_path)
bundle = make_bundle(tmp_path / "bundle", key, alpha=make_library("alpha", ["alpha_run"]))
kbuild.verify(bundle, trust=key.public)
"""

import functools
import hashlib
import json
import struct
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kbuild.bundle.contents import BundleContents, Material, bundle_files
from kbuild.bundle.note import UnitRecord, VariantRecord, note_statement
from kbuild.bundle.writer import write_files
from kbuild.locations import SHARE
from kbuild.trust.envelope import seal
from kbuild.trust.keys import SigningKey, generate_private_pem, load_signing_key
from tests.support.fatbins import container, link_library

FILES = {"include/demo.h": b"int alpha_run(void);\n", "licenses/demo/LICENSE": b"Some terms.\n"}
MATERIALS = (Material("upstream", "2.0", "ab" * 32, "Apache-2.0", "pkg:pypi/upstream@2.0"),)

# Laid out as the engine's LoaderHooks: the descriptor, then set_quiet.
_DESCRIPTOR = """
#include <kbuild/descriptor.h>
static const char* take_error(void) {{ return 0; }}
static void set_quiet(_Bool quiet) {{ (void)quiet; }}
static const struct {{ KbuildDescriptor descriptor; void (*set_quiet)(_Bool); }} hooks = {{
    {{sizeof(KbuildDescriptor), {abi_version}, "{operator}", take_error}}, set_quiet}};
const KbuildDescriptor* {entry}(void) {{ return &hooks.descriptor; }}
"""


@dataclass(frozen=True)
class Key:
    private: Path
    public: Path
    signer: SigningKey


def make_key(folder, name="key"):
    private, public = folder / f"{name}.pem", folder / f"{name}.pub.pem"
    private.write_bytes(generate_private_pem())
    signer = load_signing_key(private)
    public.write_bytes(signer.public_pem)
    return Key(private, public, signer)


def make_library(
    unit="alpha",
    exports=None,
    *,
    operator=None,
    backend="cuda",
    abi_version=1,
    variants=None,
    signatures=None,
    containers=None,
    entry=None,
    soname=None,
    source="",
    flags=(),
):
    """A unit's bytes. Each export is `int name(void)` and returns 42; `source` is more C.

    By default it exports `<unit>_run` and has SASS and PTX for 8.0. `variants` maps names to
    traits, `signatures` exports to their text; `containers` come from `fatbins.container`.
    """
    operator = operator or f"demo.cuda.{unit}"
    functions = [f"{unit}_run"] if exports is None else exports
    entry = entry or f"kbuild_{unit}_descriptor"
    parts = [
        _DESCRIPTOR.format(abi_version=abi_version, operator=operator, entry=entry),
        *(f"int {name}(void) {{ return 42; }}" for name in functions),
        *(note_statement(VariantRecord(name=n, traits=t)) for n, t in (variants or {}).items()),
        *(_signature_note(*pair) for pair in (signatures or {}).items()),
        source,
    ]
    record = UnitRecord(
        unit=unit,
        operator=operator,
        backend=backend,
        abi_version=abi_version,
        inputs_digest=hashlib.sha256("".join(parts).encode()).hexdigest(),
        toolchain={"cc": "gcc"},
    )
    return _compile(
        "\n".join([*parts, note_statement(record)]),
        (container("sm_80", "compute_80"),) if containers is None else tuple(containers),
        (f"-I{SHARE}/csrc/engine", f"-Wl,-soname,{soname or f'lib{unit}.so'}", "-s", *flags),
    )


def make_stand_in(folder, soname):
    """An empty library of this name."""
    folder.mkdir(parents=True, exist_ok=True)
    return link_library(folder / soname, flags=[f"-Wl,-soname,{soname}"])


def make_library_needing(folder, *sonames):
    """The unit alpha, linked against stand-ins that are left in `folder`."""
    needed = [str(make_stand_in(folder, soname)) for soname in sonames]
    return make_library(flags=["-Wl,--no-as-needed", *needed])


def make_bundle(out, key, *, name="demo", version="1.0", files=FILES, **libraries):
    """Signed by `key`, or unsigned for None. With no libraries: the units alpha and beta."""
    libraries = libraries or {unit: make_library(unit) for unit in ("alpha", "beta")}
    contents = BundleContents(name, version, libraries, files, MATERIALS)
    write_files(out, bundle_files(contents, [key.signer] if key else []))
    return out


def make_recipe(path, **units):
    """A recipe for the factory's units. Each keyword is a unit, with keys that differ."""
    tables = {
        unit: {"operator": f"demo.cuda.{unit}", "sources": ["a.cu"], "exports": [f"{unit}_run"]}
        | changes
        for unit, changes in units.items()
    }
    document = {"bundle": {"name": "demo", "version": "1.0"}, "units": tables}
    path.write_bytes(msgspec.toml.encode(document))
    return path


def read_statement(bundle):
    envelope = json.loads((bundle / "attestation.json").read_bytes())
    return json.loads(msgspec.convert(envelope["payload"], bytes))


def sign_as_it_is(bundle, key, edit=lambda statement: None):
    """List and sign whatever the folder holds, with none of the checks of `kbuild sign`."""
    statement, attestation = read_statement(bundle), bundle / "attestation.json"
    statement["subject"] = [
        {
            "name": str(path.relative_to(bundle)),
            "digest": {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()},
        }
        for path in sorted(bundle.rglob("*"))
        if path.is_file() and path != attestation
    ]
    edit(statement)
    attestation.write_bytes(seal(json.dumps(statement).encode(), [key.signer] if key else []))


def edit_manifest(bundle, key, of="alpha", **changes):
    """Make a manifest lie, and sign the lie."""
    path = bundle / f"{of}.manifest.toml"
    path.write_bytes(msgspec.toml.encode(msgspec.toml.decode(path.read_bytes()) | changes))
    sign_as_it_is(bundle, key)


def swap_library(bundle, key, library, of="alpha"):
    """Put other bytes in a unit's place, with their digest in its manifest, and sign that."""
    (bundle / f"lib{of}.so").write_bytes(library)
    edit_manifest(bundle, key, of, sha256=hashlib.sha256(library).hexdigest(), size=len(library))


def read_members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_members(wheel, members):
    """`members` are pairs of a name or ZipInfo, and bytes."""
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return wheel


def _signature_note(export, signature):
    payload = f"{export} {signature}".encode()
    note = struct.pack("<III8s", 7, len(payload), 3, b"kbuild") + payload + bytes(-len(payload) % 4)
    numbers = ",".join(map(str, note))
    return (
        '__asm__(".pushsection .note.kbuild,\\"a\\",%note\\n.balign 4\\n'
        f'.byte {numbers}\\n.popsection");'
    )


@functools.cache
def _compile(source, containers, flags):
    with tempfile.TemporaryDirectory() as folder:
        path = link_library(Path(folder, "unit.so"), *containers, source=source, flags=flags)
        return path.read_bytes()
