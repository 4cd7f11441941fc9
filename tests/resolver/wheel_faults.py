"""The named faults of a wheel."""

import stat
import struct
import warnings
import zipfile
import zlib

import msgspec

from kbuild.trust.envelope import Envelope, seal
from tests.support import bundles
from tests.support.faults import (
    DIST_INFO,
    EDITS,
    ENVELOPE,
    MEMBERS,
    MODULE,
    RECORD,
    UNIT,
    Fault,
    untouched,
)


def members(edit):
    """`edit` gets the scene and the members by name, and returns pairs."""

    def spoil(s):
        with warnings.catch_warnings(action="ignore"):  # zipfile's, about duplicates
            bundles.write_members(s.wheel, edit(s, bundles.read_members(s.wheel)))

    return spoil


def member_edited(name, edit):
    return members(lambda s, held: (held | {name: edit(held[name])}).items())


def member_removed(name):
    return members(lambda s, held: [pair for pair in held.items() if pair[0] != name])


def member_added(name, data=b"import os\n"):
    return members(lambda s, held: [*held.items(), (name, data)])


def _as_a_link(s, held):
    link = zipfile.ZipInfo(MODULE)
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    return [(link if name == MODULE else name, data) for name, data in held.items()]


def _with_a_second_name(s, held):
    """Some installers take a member's name from this extra field, and others do not."""
    renamed, alias = zipfile.ZipInfo(MODULE), b"start.pth"
    header = struct.pack("<HHBI", 0x7075, 5 + len(alias), 1, zlib.crc32(MODULE.encode()))
    renamed.extra = header + alias
    return [(renamed if name == MODULE else name, data) for name, data in held.items()]


def _outer_signed_by(choose):
    def edit(s, held):
        payload = msgspec.json.decode(held[ENVELOPE], type=Envelope).payload
        return (held | {ENVELOPE: seal(payload, choose(s))}).items()

    return members(edit)


WHEEL_FAULTS = {
    **{
        f"{name} {how}": Fault(member_edited(name, edit), "ArtifactMismatch", name)
        for name in MEMBERS
        for how, edit in EDITS.items()
    },
    **{
        f"{name} removed": Fault(member_removed(name), "ArtifactMismatch", name) for name in MEMBERS
    },
    **{
        f"{name} added": Fault(member_added(name), "ArtifactMismatch", f"{name}: it is surplus")
        for name in (
            *("start.pth", "sitecustomize.py", "demo_kernels/__pycache__/__init__.cpython-311.pyc"),
            *(f"{DIST_INFO}/entry_points.txt", f"{RECORD}.jws", "demo_kernels-1.0.data/scripts/x"),
        )
    },
    **{
        f"a member at {name}": Fault(member_added(name), "InvalidArtifact", "leaves the folder")
        for name in ("../outside.py", "/outside.py", "demo_kernels/../../outside.py", "..\\x.py")
    },
    "a duplicate after the genuine member": Fault(member_added(MODULE), "InvalidArtifact", "dupl"),
    "a duplicate before the genuine member": Fault(
        members(lambda s, held: [(MODULE, b""), *held.items()]), "InvalidArtifact", "duplicate"
    ),
    "a member that is a link": Fault(members(_as_a_link), "InvalidArtifact", "link or a special"),
    "a member with a second name": Fault(members(_with_a_second_name), "InvalidArtifact", MODULE),
    "members swapped": Fault(
        members(lambda s, held: (held | {MODULE: held[UNIT], UNIT: held[MODULE]}).items()),
        *("ArtifactMismatch", MODULE),
    ),
    "a second .dist-info": Fault(member_added("x-1.dist-info/WHEEL"), "InvalidArtifact", "not one"),
    "no envelope": Fault(member_removed(ENVELOPE), "BadSignature", "nothing in it is signed"),
    "unsigned": Fault(_outer_signed_by(lambda s: []), "BadSignature", "the wheel is unsigned"),
    "a wrong key": Fault(_outer_signed_by(lambda s: [s.other.signer]), "BadSignature", "not trust"),
    "only the key carried inside": Fault(untouched, "BadSignature", "none", {"trust": None}),
    "the bundle's signature for the wheel's": Fault(
        members(lambda s, held: (held | {ENVELOPE: held[MEMBERS[2]]}).items()),
        *("BadSignature", "urn:kbuild:bundle"),
    ),
    "the file cut": Fault(
        lambda s: s.wheel.write_bytes(s.wheel.read_bytes()[:-100]), "InvalidArtifact", "cut short"
    ),
    "an older release": Fault(untouched, "ProductMismatch", "demo==1.0", {"expect": "demo==1.1"}),
}
