"""Digests of code that leave out what does not run, such as paths and line numbers."""
