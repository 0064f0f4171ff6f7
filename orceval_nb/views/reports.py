"""A page as a file, in the format that its suffix names."""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Final

import msgspec
from markupsafe import Markup

from orceval_nb.core.errors import Error, describe, listed
from orceval_nb.core.files import written_whole
from orceval_nb.core.secrets import scrub, scrub_json
from orceval_nb.core.values import encode, loads
from orceval_nb.views.junit import write_junit
from orceval_nb.views.markup import ROOT_CLASSES, asset, stylesheet, template
from orceval_nb.views.pages.opening import Opening, without_python
from orceval_nb.views.pages.page import REPORT_CASES, Page
from orceval_nb.views.spreadsheets import write_csv, write_xlsx
from orceval_nb.views.summary_sheet import summary_lines

_PICTURE_WIDTH: Final = 1200


def write_report(page: Page, path: str | Path) -> Path:
    """Write a report atomically, so that a failure leaves an earlier one as it was."""
    path = Path(path).expanduser()
    writer = _WRITERS.get(path.suffix.lower())
    if writer is None:
        raise Error(
            f"Cannot tell the format of the report {str(path)!r}. End its name in one of {listed(_WRITERS)}."
        )
    with written_whole(path) as scratch:
        writer(page, scratch)
    return path


def _html(page: Page, path: Path) -> None:
    from plotly.offline import get_plotlyjs

    from orceval_nb.views.plotting import CONFIG

    text = template("report.html").render(
        opening=Opening(page),
        details=without_python(page.details(REPORT_CASES)),
        method=without_python([page.method()])[0],
        charts=[
            chart.to_plotly_json() | {"config": CONFIG | {"responsive": True}} for chart in page.charts()
        ],
        classes=ROOT_CLASSES,
        stylesheet=stylesheet("report.css"),
        scripts=[Markup(get_plotlyjs()), Markup(asset("report.js"))],
    )
    path.write_text(scrub(text), encoding="utf-8")


def _markdown(page: Page, path: Path) -> None:
    opening, rest = Opening(page), without_python([*page.details(REPORT_CASES), page.method()])
    blocks = (opening.header, *opening.banners, *opening.figures, *rest)
    path.write_text("\n\n".join(block.markdown() for block in blocks) + "\n", encoding="utf-8")


def _xlsx(page: Page, path: Path) -> None:
    write_xlsx(summary_lines(Opening(page), without_python([page.method()])[0]), dict(page.sheets()), path)


def _png(page: Page, path: Path) -> None:
    import kaleido
    from kaleido.errors import ChromeNotFoundError

    from orceval_nb.views.plotting import combined, label

    picture, opening = combined(page.charts()), Opening(page)
    lines = textwrap.wrap(opening.answer.text, 170, max_lines=5)
    lines += textwrap.wrap(" ".join(opening.caveats), 170, max_lines=4)
    top = 110 + 18 * len(lines)
    picture.update_layout(
        title={
            "text": label(opening.answer.title, 120),
            "subtitle": {"text": "<br>".join(label(line, 200) for line in lines), "font": {"size": 13}},
            "font": {"size": 18, "color": "#16181d"},
            "pad": {"t": 24, "l": 24},
        },
        margin={"t": top, "l": 32, "r": 32, "b": 48},
        paper_bgcolor="#fff",
    )
    size = {"format": "png", "width": _PICTURE_WIDTH, "height": picture.layout.height + top, "scale": 2}
    try:
        # Kaleido would otherwise fetch MathJax from the network.
        image = kaleido.calc_fig_sync(picture, opts=size, kopts={"mathjax": False})
    except ChromeNotFoundError:
        raise Error(
            "A PNG is drawn by Chrome or Chromium, and neither was found. Install one, or use .html."
        ) from None
    except RuntimeError as fault:
        raise Error(f"The browser could not draw the PNG: {describe(fault)}") from fault
    path.write_bytes(image)


def _json(page: Page, path: Path) -> None:
    opening = Opening(page)
    top = {"headline": opening.answer.title, "caveats": opening.caveats}
    data = scrub_json(loads(encode(top | page.data())))
    path.write_bytes(msgspec.json.format(encode(data), indent=2) + b"\n")


_WRITERS: Final[dict[str, Callable[[Page, Path], None]]] = {
    ".html": _html,
    ".md": _markdown,
    ".xlsx": _xlsx,
    ".csv": lambda page, path: write_csv(next(page.sheets())[1], path),
    ".parquet": lambda page, path: next(page.sheets())[1].write_parquet(path),
    ".png": _png,
    ".json": _json,
    ".xml": lambda page, path: write_junit(page.header().name, page.outcomes(), path, page.properties()),
}
