"""Serial Numba code: arrays in, arrays out, and no global generator.

One compiled driver runs any program of `fusion/`, by calling its kernels through their addresses.
Each kernel is compiled and cached by itself, with sizes and constants as data, so a new pipeline
compiles nothing anew. The code that reads and decodes files is called from Python instead.
"""
