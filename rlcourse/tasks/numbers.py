"""Numbers as people and models write them: 1,200, $-3.50, 3/4, 3\\frac{1}{4}, 18 cm²."""

import re
from fractions import Fraction
from functools import lru_cache

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
NUMBER = re.compile(
    rf"(?P<minus>(?<![\w)])-)?[$€£]?(?:(?P<whole>\d+) (?=\d+/\d))?"
    rf"(?P<top>{_DIGITS})(?P<power>[eE][-+]?\d{{1,3}}(?!\d))?(?: ?/ ?(?P<bottom>{_DIGITS}))?"
)

_TYPOGRAPHY = {"−": "-", "–": "-", "‑": "-", "\xa0": " ", "\u202f": " ", "²": "^2", "³": "^3"}
_TYPOGRAPHY |= {"½": " 1/2", "¼": " 1/4", "¾": " 3/4", "⅓": " 1/3", "⅔": " 2/3"}
_TYPOGRAPHY |= dict(
    zip("０１２３４５６７８９．－／％", "0123456789.-/%", strict=True)
)  # full-width
_SPACING = {"{,}": ",", r"\,": "", r"\!": "", r"\;": " ", r"\$": "$", r"\%": "%"}
_DECIMAL_COMMA = re.compile(r"(?<=\d)\{,\}(?=\d\d?(?!\d))")  # LaTeX's 2{,}5, which is no list
_FRACTION = re.compile(r"(\d ?)?\\[dt]?frac ?(?:\{(-?[\d.]+)\}|(\d)) ?(?:\{([\d.]+)\}|(\d))")
_SCALES = {"thousand": "e3", "million": "e6", "billion": "e9", "trillion": "e12"}
_SCALED = re.compile(rf"(?<![\d.,/^])({_DIGITS}) +((?i:{'|'.join(_SCALES)}))\b")
_WORDS = re.compile(r"\\(?:text|textbf|textrm|mbox|mathbf|mathrm)\{([^{}]*)\}")

_UNITS = {
    "mm": "millimetre millimeter",
    "cm": "centimetre centimeter",
    "m": "metre meter",
    "km": "kilometre kilometer",
    "in": "inch inches",
    "ft": "foot feet",
    "yd": "yard",
    "mi": "mile",
    "mg": "milligram",
    "g": "gram",
    "kg": "kilogram",
    "oz": "ounce",
    "lb": "pound",
    "ml": "millilitre milliliter",
    "l": "litre liter",
    "s": "sec second",
    "min": "minute",
    "h": "hr hour",
    "day": "",
    "%": "percent",
    "°": "deg degree",
}
_SYMBOLS = {name: symbol for symbol, names in _UNITS.items() for name in (symbol, *names.split())}
_NO_UNITS = {"pi", "sqrt", "squared", "cubed", "factorial", "or", "not", "sin", "cos", "tan", "ln"}
_UNIT_WORD = r"[^\W\d_]+\.?(?:\^\{?[23]\}?)?"
_WITH_UNIT = re.compile(
    rf"(?P<value>.*[\d}})]|.*\\pi)"
    rf"(?P<unit>(?P<gap> *)(?:%|°[CF]?|{_UNIT_WORD}(?:[ /]+{_UNIT_WORD})*))"
)
# 9 (apples), 12 (cm^2), 3 (T-shirts), 5 ($). Not 2 (x - 1), nor 2 (x).
_UNIT_IN_BRACKETS = re.compile(
    r"(?P<value>[^()]*\d) +\((?P<unit>[$€£%]|°[CF]?|[mgslhL](?:/[a-z]+)?(?:\^?[23])?"
    r"|(?:[A-Z]-)?[^\W\d_]{2}(?:[^\W\d_]|[ /.'’-])*(?:\^?[23])?)\)"
)


def parse_number(text: object) -> Fraction | None:
    """The value of a text that is one number, such as 1,200 or $-3.50 or 3/4; otherwise None."""
    return _parse(str(text))


def undressed(text: str) -> str:
    """The text without the typography and LaTeX spacing of its numbers. 7 million is 7e6."""
    if not text.isascii():
        text = text.translate(str.maketrans(_TYPOGRAPHY))
    if "\\" in text or "{" in text:
        text = re.sub(r"(?<!\\)\\ ", " ", text)
        text = _DECIMAL_COMMA.sub(".", text)
        for dressed, plain in _SPACING.items():
            text = text.replace(dressed, plain)
        text = re.sub(r"\^\{?\\circ\}?|\\degree", "°", text)
        text = _WORDS.sub(lambda words: f" {words[1].strip()}", text)
    if "illion" in text or "housand" in text:
        text = _SCALED.sub(lambda found: found[1] + _SCALES[found[2].lower()], text)
    return text


def with_slashes(text: str) -> str:
    """LaTeX's fractions of plain numbers as 3/4, and its mixed numbers as 2 3/4."""

    def slash(found: re.Match[str]) -> str:
        whole = f"{found[1].strip()} " if found[1] else ""
        return f"{whole}{found[2] or found[3]}/{found[4] or found[5]}"

    return _FRACTION.sub(slash, text) if "frac" in text else text


def split_unit(text: str) -> tuple[str, str | None]:
    """A quantity's value, and its unit if that is a common one. Other words are dropped."""
    if bracketed := _UNIT_IN_BRACKETS.fullmatch(text):
        words = re.split(r"\W+", bracketed["unit"].casefold())
        if _NO_UNITS.isdisjoint(words):
            return bracketed["value"], split_unit(f"{bracketed['value']} {bracketed['unit']}")[1]
    found = _WITH_UNIT.fullmatch(text)
    if found is None:
        return text, None
    words = re.findall(r"[%°]|[^\W\d_]+", found["unit"].casefold())
    symbol = _SYMBOLS.get(words[0]) or _SYMBOLS.get(words[0].removesuffix("s"))
    letters = len(words[0]) == 1 and words[0].isalpha()
    if not _NO_UNITS.isdisjoint(words) or ((letters or not found["gap"]) and not symbol):
        return text, None  # 2x and 2 pi are products
    if letters and not found["gap"] and words[0] != "m":
        return text, None
    if not symbol or len(words) > 1:
        return found["value"].strip(), None
    power = re.search(r"\^\{?([23])", found["unit"])
    return found["value"].strip(), symbol + power[1] if power else symbol


@lru_cache(maxsize=4096)
def _parse(text: str) -> Fraction | None:
    text = with_slashes(undressed(text)).strip().rstrip(".%").removeprefix("+")
    if re.fullmatch(r"-?\d{1,3}(?: \d{3})+(?:\.\d+)?", text):
        text = text.replace(" ", "")
    match = NUMBER.fullmatch(re.sub(r"^(-?[$€£]?) +|^[$€£] ?(?=-)", r"\1", text))
    if match is None or len(match[0]) > 400:
        return None
    top = Fraction(match["top"].replace(",", "") + (match["power"] or ""))
    bottom = Fraction((match["bottom"] or "1").replace(",", ""))
    if bottom == 0:
        return None
    size = int(match["whole"] or 0) + top / bottom
    return -size if match["minus"] else size
