"""The package's metadata. It is code because one requirement depends on what is installed."""

import re
import site
import sys
import sysconfig

# pip checks python_requires last, when it may have spent minutes compiling NumPy.
if not (3, 8) <= sys.version_info < (3, 13):
    sys.exit("batchload needs Python 3.8 to 3.12: MXNet needs NumPy 1, which later Pythons lack.")

from importlib import metadata
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

HERE = Path(__file__).resolve().parent
MINORS = range(8, 13)  # of Python 3
BUILD_NAME = re.compile(r"mxnet[-_.](cu\d+(mkl)?|mkl|native)", re.IGNORECASE)


def target_folders():
    """Where the target environment keeps packages; pip's build isolation hides it from sys.path."""
    folders = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
    folders.update(site.getsitepackages())
    if sys.base_prefix in site.PREFIXES:  # not a sealed virtual environment
        folders.add(site.getusersitepackages())
    return sorted(folders)


def provides_mxnet(distribution):
    packages = (distribution.read_text("top_level.txt") or "").split()
    files = (distribution.read_text("RECORD") or "").splitlines()
    return (
        "mxnet" in packages
        or any(line.startswith("mxnet/__init__.py,") for line in files)
        or BUILD_NAME.fullmatch(name_of(distribution)) is not None
    )


def name_of(distribution):
    # An interrupted install leaves a folder without metadata.
    text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO")
    return distribution.metadata["Name"].lower() if text else ""


def has_other_mxnet():
    """All builds share the folder mxnet/, so installing the plain one would overwrite another."""
    folders = target_folders()
    builds = {
        name_of(each) for each in metadata.distributions(path=folders) if provides_mxnet(each)
    }
    if builds:
        return builds != {"mxnet"}
    return any(Path(folder, "mxnet", "__init__.py").exists() for folder in folders)


def version():
    source = (HERE / "batchload" / "__init__.py").read_text(encoding="utf-8")
    return re.search(r'^__version__ = "(.+)"$', source, re.MULTILINE)[1]


class BuildWithStartUpHook(build_py):
    """Adds the two files with which `import mxnet` works before `import batchload`."""

    def run(self):
        super().run()
        # An editable wheel takes nothing from the build folder.
        is_editable = getattr(self, "editable_mode", False)
        install = self.get_finalized_command("install")
        folder = Path(install.install_lib if is_editable else self.build_lib)
        self.copy_file("batchload/bridge/startup.py", str(folder / "_batchload_startup.py"))
        line = "import _batchload_startup; _batchload_startup.watch()\n"
        (folder / "batchload.pth").write_text(line, encoding="ascii")


README = HERE / "README.md"

setup(
    name="batchload",
    version=version(),
    description="A batch-first, drop-in replacement for MXNet Gluon's DataLoader",
    long_description=README.read_text(encoding="utf-8") if README.exists() else "",
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    license_files=["LICENSE", "NOTICE"],
    classifiers=[
        "Operating System :: POSIX :: Linux",
        *(f"Programming Language :: Python :: 3.{minor}" for minor in MINORS),
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
        "Typing :: Typed",
    ],
    packages=find_packages(include=["batchload", "batchload.*"]),
    package_data={"batchload": ["py.typed"], "batchload.cli": ["sample/*"]},
    entry_points={"console_scripts": ["batchload = batchload.cli.main:main"]},
    cmdclass={"build_py": BuildWithStartUpHook},
    python_requires=">=3.8,<3.13",
    # uv ignores that upper bound, and pip reads it late. Both check a wheel's tags first.
    options={"bdist_wheel": {"python_tag": ".".join(f"cp3{minor}" for minor in MINORS)}},
    install_requires=[
        *([] if has_other_mxnet() else ['mxnet>=1.6; sys_platform != "win32"']),
        # MXNet's Windows wheels pin a NumPy too old for Numba, so they come with --no-deps.
        'requests; sys_platform == "win32"',
        'graphviz<0.9; sys_platform == "win32"',
        "numpy>=1.22,<2",  # MXNet does not import with NumPy 2
        "numba>=0.58,<0.69",  # the kernels use its internals, so this stops at the newest tested
        "charset-normalizer>=3.3",  # the first that knows the Thai code page
        "cloudpickle>=2",
        "isal>=1.6",
        "pillow>=9.1",
        "psutil>=5.8",
        "simplejpeg>=1.7",
        "tqdm>=4.60",
    ],
    extras_require={
        "plot": ["matplotlib"],
        "test": ["hypothesis", "ipython", "matplotlib", "pytest", "pytest-xdist"],
        "lint": ["import-linter>=2.6", "mypy<3", "ruff~=0.17.8"],
        "docs": ["mkdocs>=1.6,<2", "mkdocstrings[python]>=0.30", "ruff"],
        "notebooks": ["ipykernel", "matplotlib", "nbclient", "nbconvert", "nbformat"],
        "bench": ["matplotlib", "opencv-python-headless<4.11", "scikit-image"],
        # What GluonCV imports. The Makefile adds GluonCV itself, without its second OpenCV.
        "gluoncv": [
            "opencv-python-headless<4.11",
            *"autocfg matplotlib pandas portalocker pycocotools pyyaml scipy yacs".split(),
        ],
    },
)
