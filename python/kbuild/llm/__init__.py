"""All that is particular to the built-in kernels. The packages above know none of it."""
