"""Worker processes for the user's per-sample Python.

The loader's threads do everything else. One that reaches such a step borrows a worker, writes the
batch into that worker's shared memory, waits, and reads the result back. Workers therefore hold no
dataset of arrays and run no kernels, and a dead one costs one repeated call.

Shared memory is always a file without a name, so that nothing is left behind however a process
ends. Its space is reserved before it is touched, so that a full file system is never a SIGBUS.
"""
