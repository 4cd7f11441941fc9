"""The virtual GPU: running commands on it, and what it finds. The engine is csrc/gpu."""
