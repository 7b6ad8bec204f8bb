"""The error for input that the user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches

__all__ = ["UserError"]


class UserError(ValueError):
    """Says what was wrong, where, and what to do. The command line prints it with no traceback."""


class ServerFailed(UserError):
    """A sampler's server died, hangs or holds wrong weights. The trainer's weights are sound."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known word, or lists them all."""
    known = sorted(known)
    close = get_close_matches(word, known, n=1) or get_close_matches(word.lower(), known, n=1)
    return f'Did you mean "{close[0]}"?' if close else f"Choose from: {', '.join(known)}."


def first_line(error: BaseException) -> str:
    """Another library's exception, short enough to quote in a message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
