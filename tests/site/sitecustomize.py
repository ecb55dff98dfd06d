"""Runs in each interpreter that a test starts, and cuts a third off its `import mxnet`.

That third is scipy.stats, which MXNet's quantization imports if it can. SciPy is installed only for
GluonCV, so these interpreters load MXNet as a plain install of batchload does.
"""

import sys


class WithoutQuantizationsScipy:
    def find_spec(self, name, path=None, target=None):
        quantization = sys.modules.get("mxnet.contrib.quantization")
        if name == "scipy.stats" and quantization and not hasattr(quantization, "stats"):
            raise ImportError("left out by the tests' sitecustomize.py")


sys.meta_path.insert(0, WithoutQuantizationsScipy())
