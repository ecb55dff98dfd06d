"""Which operations a call of MXNet or NumPy stands for. Tracing and deferring both look here.

`table.py` lists the calls. Nothing in this folder loads Numba.
"""
