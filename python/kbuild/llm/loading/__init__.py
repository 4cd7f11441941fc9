"""The work behind `kbuild.load_layers`."""
