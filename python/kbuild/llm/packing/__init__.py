"""The work behind `kbuild.packing`."""
