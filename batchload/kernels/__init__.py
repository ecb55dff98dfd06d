"""Serial Numba kernels and their fusion: arrays in, arrays out, and no randomness.

A `Chain` collects what is to happen to each sample and yields a `Program`. One compiled driver
runs any program, by calling its kernels through their addresses. Each kernel is compiled and cached
by itself, with sizes and constants as data, so a new pipeline compiles nothing anew.
"""
