"""The manual's code runs, and its links lead somewhere."""

import inspect
import re

import pytest

import batchload
from tests.helpers import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SITE = (ROOT / "mkdocs.yml").read_text("utf-8")
BLOCK = re.compile(r"(<!-- not run -->\n)?```python\n(.*?)```", re.DOTALL)


def code_of(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return "\n".join(code for is_excused, code in blocks if not is_excused)


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_the_code_runs(page, tmp_path):
    script = tmp_path / "page.py"
    offline = "import batchload, requests; del requests.get\n"
    script.write_text(offline + code_of(page), encoding="utf-8")
    run_python(script, cwd=tmp_path, timeout=300)


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose_of(page)):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_readme_and_the_site_list_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [page.name for page in PAGES[1:] if f" {page.name}" not in SITE] == []


def test_each_guide_opens_with_an_example_that_is_run():
    guides = re.findall(r"\S+\.md", re.search(r"- Guides:\n((?: {6}.*\n)+)", SITE)[1])
    assert "speed.md" in guides
    for name in guides:
        opening = (ROOT / "docs" / name).read_text("utf-8").split("\n## ")[0]
        assert any(not is_excused for is_excused, _ in BLOCK.findall(opening)), name


def test_every_public_name_has_a_docstring_for_the_reference():
    public = [getattr(batchload, name) for name in batchload.__all__]
    modules = list(filter(inspect.ismodule, public))
    public += [getattr(module, name) for module in modules for name in module.__all__]
    assert [each for each in public if not each.__doc__] == []

    overview = (ROOT / "docs/api.md").read_text("utf-8")
    assert [module for module in modules if f"- `{module.__name__}`" not in overview] == []


def test_pages_that_other_files_name_exist():
    patterns = ("batchload/**/*.py", "examples/*.py", "notebooks/*.ipynb", "scripts/*.sh")
    text = "".join(path.read_text("utf-8") for each in patterns for path in ROOT.glob(each))
    named = set(re.findall(r"docs/[\w-]+\.md", text))
    assert named and [name for name in named if not (ROOT / name).exists()] == []
