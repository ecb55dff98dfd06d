import re
import types

import pytest

from batchload.bridge import patches
from tests.helpers import ROOT, run_python

CHANGES = """
import sys
import batchload, mxnet as mx
from batchload.bridge import patches, startup

def names():
    modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "mxnet"]
    classes = [cls for module in modules for cls in vars(module).values() if isinstance(cls, type)]
    for owner in (mx.base._LIB, *modules, *classes):
        for name, value in list(vars(owner).items()):
            if value is startup.version_tuple:  # which MXNet imports from our distutils.version
                continue
            code = getattr(getattr(value, "__func__", value), "__code__", None)
            if code and code.co_filename.startswith(batchload.__path__[0]):
                assert patches.original(owner, name) is not value, name
                yield name

def noisy(x):
    during.update(names())
    return x + mx.nd.random.uniform()

during = set()
list(batchload.DataLoader(mx.gluon.data.SimpleDataset(mx.nd.ones(1)).transform(noisy), 1, seed=0))
print(*during)
print(*sorted(set(names())))
"""


def test_every_replaced_name_is_documented_and_few_stay():
    during, after = (line.split() for line in run_python(CHANGES).stdout.splitlines())
    page = (ROOT / "docs/contributing.md").read_text("utf-8")
    assert "MXImperativeInvokeEx" in during
    assert [name for name in during if f"{name}`" not in page] == []
    seeders, switches = "MXRandomSeed MXRandomSeedContext", "MXSetProcessProfilerState"
    assert " ".join(after) == f"MXProcessProfilePause {seeders} {switches} transform_batch"


def test_no_other_module_installs_a_hook():
    hooks = re.compile(
        r"register_at_fork|import atexit|meta_path|sys\.modules\.update|setattr\((mx|lib)"
    )
    sources = (ROOT / "batchload").rglob("*.py")
    names = {path.name for path in sources if hooks.search(path.read_text("utf-8"))}
    assert names == {"patches.py", "startup.py"}


@pytest.mark.parametrize(("first", "left"), [(0, "ab"), (1, "aa")])
def test_replacements_nest_and_end_in_any_order(first, left):
    owner = types.SimpleNamespace(name="a")
    undos = [patches.replace(owner, "name", lambda old, new=new: old + new) for new in "ab"]
    assert (owner.name, patches.original(owner, "name")) == ("aab", "a")
    undos.pop(first)()
    assert owner.name == left
    undos.pop()()
    assert owner.name == "a"


def test_one_wrap_is_applied_once_and_an_inherited_name_is_inherited_again():
    class Base:
        names = ("base",)

    class Child(Base):
        pass

    def wrap(names):
        return (*names, "ours")

    with patches.replaced(Child, "names", wrap):
        with pytest.raises(KeyError), patches.replaced(Child, "names", wrap):
            assert Child.names == ("base", "ours")
            raise KeyError
        assert Child.names == ("base", "ours")
    assert "names" not in vars(Child)


def test_what_the_user_sets_meanwhile_stays():
    owner = types.SimpleNamespace(name="stock")
    with patches.replaced(owner, "name", str.upper):
        owner.name = "theirs"
        assert patches.original(owner, "name") == "theirs"
    assert owner.name == "theirs"
