"""Numbers as people write them: $1,234.50, 1.234,50 €, (12.00), 15%, 2.5 million."""

import re
from decimal import Decimal

_CODES = "AED AUD BRL CAD CHF CNY CZK DKK EUR GBP HKD INR JPY KRW MXN NOK NZD PLN SEK SGD TRY USD ZAR"
_CURRENCY = rf"(?:[A-Z]{{0,2}}[$€£¥₹₩₽₺₪₫฿¢]|(?<![A-Za-z])(?:{_CODES.replace(' ', '|')}))"
_MINUS = r"[-−–]"
_NUMERAL = re.compile(
    rf"""
    # The dash in 10-12 or ZZ-10 is no sign.
    (?P<minus>(?:(?<![\w%)]){_MINUS}|=[ ]?{_MINUS}[ ]|\b[Nn]egative[ ])(?={_CURRENCY}|[\d.]))?
    (?:(?P<currency>{_CURRENCY})\s?(?P<late_minus>{_MINUS})?)?
    (?P<digits>\d++(?:[.,'’\u00a0\u202f]\d++)*+|(?<![\w.])\.\d++)
    # 1/2, 10:30 and 2^3 are not 2, 30 and 3.
    (?P<compound>(?:[/:]\d++|\^-?\d++|[ ]?[¼-¾⅐-⅞]|[ ]\d/\d++|[²³])++)?
    (?P<exponent>[eE][-+]?\d{{1,3}}(?!\w))?
    (?:(?P<scale>[ ]?(?i:thousand|million|billion|trillion|bn)|[kK]|(?(currency)[mMB]|(?!)))(?!\w))?
    """,
    re.VERBOSE,
)
_UNIT = rf"(?:{_CURRENCY}|%)"
_AROUND = re.compile(rf"(?P<open>\()?\+?(?:{_UNIT} ?)?#(?: ?{_UNIT})?(?(open)\))(?: ?{_UNIT})?\.?")
_SPACED_GROUP = re.compile(r"(?<=\d) (?=\d{3}(?!\d))")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{[^{}]*\d[^{}]*\}\{[^{}]*\}")
_FORMS = [
    (re.compile(rf"({whole})(?:{point}(\d+))?"))
    for whole, point in [
        (r"\d*|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}", r"\."),
        (r"[1-9]\d{0,2}(?:['’\u00a0\u202f]\d{3})+", "[.,]"),
        (r"\d+|[1-9]\d{0,2}(?:\.\d{3})+", ","),
    ]
]
_POWERS = {"k": 3, "thousand": 3, "m": 6, "million": 6, "b": 9, "bn": 9, "billion": 9, "trillion": 12}
_LONGEST = 400


def read_number(text: str) -> Decimal | None:
    """The number that the whole text spells, or None. Brackets make it negative, as in accounts."""
    text = text.strip()
    if len(text) > _LONGEST or "#" in text:
        return None
    text = _SPACED_GROUP.sub("\u00a0", text)
    numeral = _NUMERAL.search(text)
    around = numeral and _AROUND.fullmatch(f"{text[: numeral.start()]}#{text[numeral.end() :]}")
    if not numeral or not around or (number := _value(numeral)) is None:
        return None
    return number.copy_abs().copy_negate() if around["open"] else number


def number_in(text: str, last: bool) -> Decimal | None:
    """The first or last number in prose. None if there is none, or if that one is malformed, as 1.2.3 is."""
    # Written as any plain fraction is, one in LaTeX is not taken for its numerator or denominator.
    text = _LATEX_FRACTION.sub(" 1/1 ", text.replace("{,}", ",")) if "{" in text else text
    chosen = None
    for chosen in _NUMERAL.finditer(text):  # noqa: B007
        if not last:
            break
    return _value(chosen) if chosen else None


def _value(numeral: re.Match[str]) -> Decimal | None:
    digits = numeral["digits"]
    parts = next(filter(None, (form.fullmatch(digits) for form in _FORMS)), None)
    if parts is None or numeral["compound"] or len(digits) > _LONGEST:
        return None
    sign = "-" if numeral["minus"] or numeral["late_minus"] else ""
    whole = "".join(filter(str.isdigit, parts[1]))
    power = int((numeral["exponent"] or "e0")[1:]) + _POWERS.get(
        (numeral["scale"] or "").strip().casefold(), 0
    )
    return Decimal(f"{sign}{whole}.{parts[2] or ''}e{power}")
