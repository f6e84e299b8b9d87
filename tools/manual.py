"""MkDocs hooks: the API page, written from the docstrings, and the examples as files to read."""

import inspect
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from mkdocs.structure.files import File, Files

import fissile as fs

EXAMPLES = Path(__file__).parents[1] / "examples"


def _call(name: str, function: Any) -> str:
    """Without the annotations, which are mostly `Any`."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return name
    empty = inspect.Signature.empty
    bare = [p.replace(annotation=empty) for p in signature.parameters.values() if p.name != "self"]
    return name + str(signature.replace(parameters=bare, return_annotation=empty))


def _entry(name: str, value: Any) -> Iterator[str]:
    is_class = inspect.isclass(value)
    yield f"#### `{name if is_class else _call(name, value)}`"
    yield inspect.getdoc(value) or ""
    for member, method in vars(value).items() if is_class else ():
        if not member.startswith("_") and inspect.isfunction(method) and method.__doc__:
            yield f"- `{_call(member, method)}`: {' '.join(method.__doc__.split())}"


def _namespace(prefix: str, module: ModuleType) -> Iterator[str]:
    values = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    inner = {name: value for name, value in values.items() if isinstance(value, ModuleType)}
    plain = [
        name
        for name, value in values.items()
        if name not in inner
        and not (callable(value) and getattr(value, "__module__", "").startswith("fissile"))
    ]
    yield f"## {prefix}"
    if plain:
        yield "Types and constants: " + ", ".join(f"`{name}`" for name in plain) + "."
    for name in values:
        if name not in inner and name not in plain:
            yield from _entry(f"{prefix}.{name}", values[name])
    for name, value in inner.items():
        yield from _namespace(f"{prefix}.{name}", import_module(value.__name__))


def on_files(files: Files, config: Any) -> Files:
    page = "\n\n".join(["# API", *_namespace("fs", fs)])
    files.append(File.generated(config, "api.md", content=page))
    for path in sorted(EXAMPLES.glob("*.py")):
        files.append(File.generated(config, f"examples/{path.name}.txt", abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    for path in EXAMPLES.glob("*.py"):
        markdown = markdown.replace(f"(../examples/{path.name})", f"(examples/{path.name}.txt)")
    return markdown
