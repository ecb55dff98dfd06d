"""MkDocs hooks that add the API reference, and the files outside docs/ that the manual links to.

The pages' links are written for the repository, so that they work as plain Markdown too.
"""

from __future__ import annotations

import pathlib
from typing import Any

import griffe
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

ROOT = pathlib.Path(__file__).resolve().parent.parent
LINKED = ["CHANGELOG.md", "NOTICE", "benchmarks/**/*.md", "examples/*.py", "notebooks/*.ipynb"]
# Users get these from a loader, and never import them.
RETURNED = ["batchload.loader.stats.Stats", "batchload.planning.explain.Explanation"]


def public_names() -> dict[str, list[str]]:
    """The package and each submodule in its `__all__`, with the full names in their `__all__`."""
    package = griffe.load("batchload", search_paths=[ROOT])
    submodules = [name for name in package.exports if package[name].is_module]
    names = {"batchload": [name for name in package.exports if name not in submodules]}
    names.update({f"batchload.{name}": package[name].exports for name in submodules})
    return {module: [f"{module}.{name}" for name in names[module]] for module in names}


PUBLIC = public_names()


def on_config(config: Any) -> None:
    api = next(section["API"] for section in config.nav if "API" in section)
    api += [{module: f"api/{module}.md"} for module in PUBLIC]


def on_files(files: Files, config: Any) -> None:
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    for pattern in LINKED:
        for path in ROOT.glob(pattern):
            name = path.relative_to(ROOT).as_posix()
            files.append(File.generated(config, name, abs_src_path=str(path)))
    for module, names in PUBLIC.items():
        options = "{members: false, show_root_heading: false}"
        head = f"# {module}\n\n::: {module}\n    options: {options}"
        entries = [f"::: {name}" for name in names + RETURNED * (module == "batchload")]
        text = "\n\n".join([head, *entries])
        files.append(File.generated(config, f"api/{module}.md", content=text))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """In the site, docs/ and the repository's root are one folder."""
    if page.file.src_uri == "api.md":
        for module in PUBLIC:
            markdown = markdown.replace(f"- `{module}`", f"- [`{module}`](api/{module}.md)")
    if page.file.generated_by:
        return markdown.replace("](docs/", "](").replace("](../docs/", "](../")
    return markdown.replace("](../", "](")


def on_post_build(config: Any) -> None:
    for module, names in PUBLIC.items():
        html = pathlib.Path(config.site_dir, "api", f"{module}.html").read_text(encoding="utf-8")
        if missing := [name for name in names if f'id="{name}"' not in html]:
            raise PluginError(f"the API reference omits {', '.join(missing)}")
