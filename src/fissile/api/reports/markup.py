"""HTML in which every string is text, unless it was made here."""

import html
import os
from importlib import resources

from fissile.ir.errors import Line


class Markup(str):
    """Finished HTML."""


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """In the name of an attribute, `_` stands for `-`, and is dropped from the end."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{listed}>{joined(*children)}</{name}>")


def joined(*children: object) -> Markup:
    return Markup("".join(c if isinstance(c, Markup) else html.escape(str(c)) for c in children))


def asset(name: str) -> Markup:
    return Markup(resources.files(__package__).joinpath(name).read_text(encoding="utf-8"))


def fragment(*children: object) -> Markup:
    """For a notebook, whose colours it takes. It has no script, since notebooks remove them."""
    # Notebooks read text between dollar signs as mathematics, except in these classes.
    classes = "fissile tex2jax_ignore mathjax_ignore"
    return tag("div", tag("style", asset("report.css")), *children, class_=classes)


def place(line: Line | None) -> str:
    return "" if line is None else f"{os.path.basename(line.file)}:{line.number}"


def source(line: Line | None) -> Markup:
    if line is None:
        return Markup()
    where = tag("span", place(line), class_="fs-dim", title=line)
    return tag("div", where, " ", tag("code", line.text()), class_="fs-source")
