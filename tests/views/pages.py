"""Text that must stay text, and ways to read a page."""

from bs4 import BeautifulSoup

HOSTILE = [
    "<b>x</b> $a$ <img src=x onerror=alert(1)>",
    "</script><script>alert(2)</script><!--",
    '=HYPERLINK("https://example.invalid")',
    "+1+cmd",
    "-2+3",
    "@SUM(A1)",
    "\t=1+1",
    "a | b\n# c **d** [e](https://example.invalid) ![f](x) `g` _h_ ~~i~~ &amp; \\",
    "bell\x07 nul\x00 escape\x1b[31m \uffff",
    "<r><t>rich</t></r>",
    '<a href="javascript:alert(3)">link</a> %{x} {{7*7}} ]]>',
]


def parsed(html):
    page = BeautifulSoup(str(html), "html.parser")
    for element in page.select("style, script"):
        element.decompose()
    return page


def text_of(html):
    return " ".join(parsed(html).get_text(" ").split())


def stats_of(html):
    """The stat row, as {label: value}."""
    return {
        stat.select_one(".oe-label").contents[-1].strip(): stat.select_one(".oe-stat-value").text
        for stat in parsed(html).select(".oe-stat")
    }


def rows_of(table):
    return [
        [" ".join(cell.text.split()) for cell in row.select("td")]
        for row in parsed(table.html()).select("tbody tr")
    ]
