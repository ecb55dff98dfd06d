"""What the compiler makes of the kernels."""

import platform
import re

import numba
import pytest

from batchload.kernels import arithmetic, colour, patch, resize, tone, warp
from batchload.kernels.compiler import OPTIONS
from tests.helpers import run_python

BYTES, FLOATS = numba.uint8, numba.float32

reads_assembly = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64") or bool(numba.config.BOUNDSCHECK),
    reason="reads x86 assembly, in which bounds checks keep loops scalar",
)


@reads_assembly
@pytest.mark.parametrize(
    ("kernel", "element", "instruction"),
    [
        (colour.brightness, BYTES, "mulps"),
        (colour.contrast, BYTES, "addps"),
        (colour.saturation, BYTES, "divps"),
        (colour.hue, BYTES, "divps"),
        (colour.shift_channels, BYTES, "addps"),
        (patch.blend, FLOATS, "mulps"),
        (arithmetic.scale, FLOATS, "divps"),
        (resize.bilinear_bytes, BYTES, "pmaddwd"),
        (tone.sharpness, BYTES, "mulps"),
        (warp.rotate_bilinear, FLOATS, "divps"),
    ],
    ids=lambda value: getattr(getattr(value, "function", None), "__name__", ""),
)
def test_inner_loops_use_vector_instructions(kernel, element, instruction):
    # Compiled afresh, since code from the disk cache comes without its assembly.
    pointers = map(numba.types.CPointer, (element, element, numba.float64))
    signature = numba.void(*pointers, numba.types.voidptr, numba.types.voidptr)
    assembly = numba.cfunc(signature, **OPTIONS)(kernel.function)._library.get_asm_str()
    assert re.search(rf"\bv?{instruction}", assembly)


SHARPNESS_FOR_ZEN_3 = """
    import os
    os.environ.update(NUMBA_CPU_NAME="znver3", NUMBA_CPU_FEATURES="+avx,+avx2")
    import numba
    from batchload.kernels import arithmetic, compiler, tone

    pointers = map(numba.types.CPointer, (numba.uint8, numba.uint8, numba.float64))
    signature = numba.void(*pointers, numba.types.voidptr, numba.types.voidptr)
    compiled = numba.cfunc(signature, **compiler.OPTIONS)(tone.sharpness.function)
    print(compiled._library.get_asm_str())
"""


@reads_assembly
def test_sharpness_uses_vector_instructions_where_loops_are_unrolled_early():
    assert "vmulps" in run_python(SHARPNESS_FOR_ZEN_3).stdout


OVERRUN = """
    import numpy as np
    from batchload.kernels.compiler import Kernel, integer
    from batchload.kernels.intrinsics import view
    from batchload.kernels.vectors import load, store

    @Kernel
    def overrun(source, target, args, constants, work):
        at = integer(args[0])
        {}

    result = np.zeros(8, "uint8")
    overrun.run(np.ones(8, "uint8"), result, np.array([4.0]), result, result)
    print(result.sum())
"""


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="for runs with NUMBA_BOUNDSCHECK=1")
@pytest.mark.parametrize(
    "line", ["view(target, 4)[at] = 1", "store(view(target, 7), at, load(view(source, 4), 0, 4))"]
)
def test_bounds_checks_catch_an_overrun(line):
    result = run_python(OVERRUN.format(line))
    assert "IndexError" in result.stderr and result.stdout.strip() == "0"
