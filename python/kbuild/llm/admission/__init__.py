"""A model and the kernels on offer in; how each operation is served, or a refusal, out."""
