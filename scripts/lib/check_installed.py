"""Verifies a wheel, then links the package that was installed from it and counts its exports."""

import sys
from pathlib import Path

import kbuild
from kbuild.cli.main import run
from kbuild.locations import INSTALLED_BUNDLE
from kbuild.trust.choice import choose_signer


def main(wheel: Path) -> int:
    # The public half of the key that this machine's build signed with, not one from the wheel.
    trusted = Path(sys.prefix, "signer.pub.pem")
    trusted.write_bytes(choose_signer(None)[0].public_pem)
    if status := run(["verify", str(wheel), "--trust", str(trusted)]):
        return status
    if not INSTALLED_BUNDLE.exists():
        print(f"{wheel.name}: the tool alone, verified")
        return 0
    verified = kbuild.verify()
    kernels = kbuild.load(verified)
    exports = [export for unit in verified for export in unit.manifest.exports]
    linked = set(map(kernels.address, exports))  # raises for one that is not there
    print(
        f"{wheel.name}: {len(kernels.units)} units, "
        f"{len(linked)} of {len(exports)} exports verified and linked"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
