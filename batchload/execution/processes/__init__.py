"""Worker processes for the user's per-sample Python.

The loader's threads do everything else. One that reaches such a step borrows a worker, writes the
batch into that worker's shared memory, waits, and reads the result back. Workers therefore hold no
dataset of arrays and run no kernels, and a dead one costs one repeated call.

Shared memory is always a file without a name, so that nothing is left behind however a process
ends. It is written before it is mapped, so that a full disk is never a SIGBUS.
"""
