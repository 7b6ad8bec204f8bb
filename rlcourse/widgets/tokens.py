"""Text with each token coloured by a number."""

import math
from collections.abc import Iterable, Sequence
from html import escape

_POSITIVE, _NEGATIVE = "0,114,178", "213,94,0"  # the palette's blue and vermilion
_MASKED = "color:#888;text-decoration:underline dotted"
_BROKEN = "outline:2px solid #D55E00"


def coloured_tokens(
    tokens: Sequence[str],
    values: Iterable[float],
    *,
    mask: Iterable[float] | None = None,
    limit: float | None = None,
    label: str = "value",
) -> str:
    """HTML of the tokens: blue above zero, orange below, grey where `mask` is 0.

    Colour is fullest at ±`limit` (by default the largest size present), and hovering shows the
    number. Tokens are escaped, so a model's `<script>` stays text. Show the result with
    `IPython.display.HTML` or `ipywidgets.HTML`.
    """
    numbers = [float(value) for value in values]
    kept = [True] * len(tokens) if mask is None else [bool(m) for m in mask]
    rows = list(zip(tokens, numbers, kept, strict=True))
    limit = limit or max((abs(v) for _, v, keep in rows if keep and math.isfinite(v)), default=0)
    spans = "".join(_span(token, value, keep, limit or 1.0, label) for token, value, keep in rows)
    # The two class names stop JupyterLab from typesetting the text between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font-family:monospace;line-height:1.7;'
        f'white-space:pre-wrap;overflow-wrap:anywhere">{spans}</div>'
    )


def _span(token: str, value: float, kept: bool, limit: float, label: str) -> str:
    if not kept:
        style = _MASKED
    elif math.isfinite(value):
        strength = 0.6 * min(abs(value) / limit, 1.0)
        style = f"background:rgba({_POSITIVE if value >= 0 else _NEGATIVE},{strength:.2f})"
    else:
        style = _BROKEN
    title = escape(f"{label} {value:.3g}" if kept else "masked: not trained on")
    text = escape(token).replace("\n", "↵\n").replace("$", "&#36;")
    return f'<span title="{title}" style="{style};margin-right:1px">{text}</span>'
