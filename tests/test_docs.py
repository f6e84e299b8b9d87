"""The examples in the README and in docs/. A fragment that cannot run here is fenced as `py`."""

import re
import runpy
from pathlib import Path
from types import ModuleType

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config

import fissile as fs
from fissile import language, library

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


@pytest.mark.parametrize("name", [name for name, text in PAGES.items() if EXAMPLE.search(text)])
def test_the_examples_of_a_page_run_in_order(name, tmp_path, monkeypatch):
    # Prose becomes blank lines, so that a traceback has the page's line numbers.
    parts = re.split(r"^(?=```)", PAGES[name], flags=re.MULTILINE)
    code = [p[9:] if p.startswith("```python\n") else "\n" * p.count("\n") for p in parts]
    script = tmp_path / "page.py"
    script.write_text("".join(code), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")


def test_the_recipes_for_labelled_data(tmp_path):
    pytest.importorskip("xarray")
    [code] = re.findall(r"^```py\n(.*?)^```", PAGES["docs/scientific-python.md"], EXAMPLE.flags)
    script = tmp_path / "recipes.py"
    script.write_text(code, encoding="utf-8")
    runpy.run_path(str(script), {"fs": fs}, "__main__")


def test_the_reference_names_the_whole_language():
    exports = [*language.__all__, *library.__all__, *fs.linalg.__all__]
    names = {name for name in exports if not isinstance(getattr(fs, name, None), ModuleType)}
    assert names - set(re.findall(r"`(\w+)`", PAGES["docs/reference.md"])) == set()


def test_the_manual_builds_with_no_broken_link(tmp_path):
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path)))
    api = (tmp_path / "api" / "index.html").read_text(encoding="utf-8")
    for name in ("fs.jit(", "fs.fold(f, init, x", "fs.random.normal(", "fs.par.spawn("):
        assert name in api
