"""Text as people save it, and as models read it."""

import codecs
from typing import Any

Messages = list[dict[str, Any]]
Text = str | Messages  # plain text, or a chat


def decoded(raw: bytes) -> str:
    """UTF-8, UTF-16 or, failing those, Windows' Western encoding; with any line ends as `\\n`."""
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
