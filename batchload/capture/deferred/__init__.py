"""Run per-sample code for real, but only record its MXNet calls, and make those in fused kernels.

`step.py` is the way in. It loads no Numba, and MXNet only if the code has. So a worker process
records expressions and sends them back, and the loader's threads compute the pixels.
"""
