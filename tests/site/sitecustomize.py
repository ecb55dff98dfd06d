"""Runs in each of the many interpreters that the tests start, and makes them load MXNet sooner."""

import gc
import sys

# Slow imports, by the module that makes them if it can. batchload needs neither SciPy, which is
# installed for GluonCV, nor setuptools, so these modules see what they would in a plain install.
OPTIONAL = {
    "scipy.stats": "mxnet",
    "scipy.sparse": "mxnet.ndarray.sparse",
    "scipy.linalg": "numba.np.arraymath",
    "setuptools": "mxnet",  # for its copy of distutils
}


def is_loading(name):
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return getattr(spec, "_initializing", False)


class QuickStart:
    def find_spec(self, name, path=None, target=None):
        if is_loading(OPTIONAL.get(name)):
            raise ImportError(f"the tests' sitecustomize.py leaves out {name}")
        if is_loading("mxnet") or is_loading("numba"):
            gc.freeze()  # or each collection, and the one at exit, would go through all they define


sys.meta_path.insert(0, QuickStart())
