"""Give MXNet and GluonCV the names that newer NumPy and Python have removed.

Nothing changes until MXNet is imported. So that this also works before `import batchload`,
setup.py installs a copy of this file, and a .pth file that runs it whenever Python starts. It must
therefore import nothing at the top that Python has not loaded by then.
"""

import sys

# Removed in NumPy 1.24. They stay after the import, since most are read much later.
_ALIASES = {kind.__name__: kind for kind in (bool, complex, float, int, object, str)}
_ALIASES.update(long=int, unicode=str)


class _Watcher:
    """An import finder that finds nothing, and only notices when MXNet starts to load."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "mxnet.base":  # "mxnet" is also looked up by code that only asks if it is there
            _add_numpy_aliases()
            _add_distutils()


def watch() -> None:
    sys.meta_path.insert(0, _Watcher())


def version_tuple(version: str) -> "tuple[int, ...]":
    import re

    return tuple(int(part) for part in re.findall(r"\d+", version)[:3])


def _add_numpy_aliases() -> None:
    import numpy

    for name, kind in _ALIASES.items():
        vars(numpy).setdefault(name, kind)


def _add_distutils() -> None:
    """Python 3.12 removed it. MXNet and GluonCV only compare versions, and tuples can do that."""
    from importlib.machinery import ModuleSpec
    from importlib.util import find_spec, module_from_spec

    if "distutils" not in sys.modules and find_spec("distutils") is None:
        package = module_from_spec(ModuleSpec("distutils", None, is_package=True))
        module = module_from_spec(ModuleSpec("distutils.version", None))
        vars(module).update(LooseVersion=version_tuple, StrictVersion=version_tuple)
        vars(package).update(version=module)
        sys.modules.update({"distutils": package, "distutils.version": module})
