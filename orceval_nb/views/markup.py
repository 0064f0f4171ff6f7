"""HTML from templates that escape by default, and the stylesheet that goes with it."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any, Final

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from orceval_nb.core import wording
from orceval_nb.core.attachments import labelled_text
from orceval_nb.core.secrets import scrub
from orceval_nb.core.values import ABSENT, Json, as_text, clip
from orceval_nb.views.marks import mark_of

ROOT_CLASSES: Final = ("oe", "mathjax_ignore", "tex2jax_ignore")
"""The classes of a view's outermost element. The last two stop a notebook reading `$1 to $2` as a formula."""

# Control characters, and those that reverse the text around them or that XML cannot hold.
_UNPRINTABLE: Final = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff\ufffe\uffff]"
)
_EMBEDDED: Final = re.compile(r'(?P<tag><img|<a) data-file="(?P<digest>\w+)" (?P<attribute>src|href)="[^"]*"')
_MOST_EMBEDDED: Final = 25_000_000


def printable(text: str) -> str:
    """The text as a screen or a report may show it: keys hidden, and control characters spelt out."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), scrub(text))


def brief(value: Json, width: int = 120) -> str:
    """A value on one short line. An absent one is a dash."""
    if value is ABSENT:
        return wording.DASH
    return re.sub(r"\s", " ", clip(labelled_text(as_text(value)), width)) or '""'


def short_id(case_id: str, width: int) -> str:
    """An id on one line. Ids often differ only at their end, so a long one loses its middle."""
    name, start = brief(case_id, 200), 2 * width // 5
    return name if len(name) <= width else f"{name[:start]}…{name[start + 1 - width :]}"


def is_web_address(url: object) -> bool:
    """Whether this is an http or https URL, and so safe to link to."""
    return isinstance(url, str) and url.lower().startswith(("http://", "https://"))


def asset(name: str) -> str:
    """The text of a file in `static/`."""
    return (files(__package__) / "static" / name).read_text(encoding="utf-8")


@cache
def stylesheet(*extras: str) -> Markup:
    """A `<style>` element for everything inside `ROOT_CLASSES`, with the named files of `static/` added."""
    css = "".join(map(asset, ("theme.css", *extras)))
    return Markup("<style>{}</style>").format(Markup(re.sub(r"(?s)/\*.*?\*/|\n\s*", "", css)))


def themed(fragment: str) -> str:
    """A fragment of HTML with the stylesheet, to be shown by itself."""
    return f'{stylesheet()}<div class="{" ".join(ROOT_CLASSES)}">{fragment}</div>'


def environment(package: str) -> Environment:
    """An autoescaping Jinja environment for a package's `templates/`, with our filters and `parts.html`."""
    made = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("orceval_nb.views")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    made.filters.update(
        clip=clip,
        duration=wording.duration,
        mark=mark_of,
        moment=wording.moment,
        money=wording.money,
        number=wording.count,
        percent=wording.percent,
    )
    made.tests["web_address"] = is_web_address
    return made


template: Final = environment("orceval_nb.views").get_template


def macro(file: str, name: str, /, *values: Any, **settings: Any) -> Markup:
    """The HTML that one macro of a template makes."""
    return Markup(printable(_embedded_once(getattr(template(file).module, name)(*values, **settings))))


def _embedded_once(html: str) -> str:
    """The HTML with each file's content only where it first shows, and a bound on them all."""
    sizes: dict[str, int] = {}

    def replace(found: re.Match[str]) -> str:
        if found["digest"] in sizes or sum(sizes.values()) + len(found[0]) > _MOST_EMBEDDED:
            return f'{found["tag"]} data-same="{found["digest"]}" {found["attribute"]}="data:,"'
        sizes[found["digest"]] = len(found[0])
        return found[0]

    return _EMBEDDED.sub(replace, html) if " data-file=" in html else html


def stack(parts: Iterable[object]) -> Markup:
    """Blocks and fragments, one under another. Any that is None is left out."""
    return macro("blocks.html", "stack", [part for part in parts if part is not None])


def empty(text: str) -> Markup:
    """A placeholder for where there is nothing to show yet."""
    return macro("parts.html", "empty", text)
