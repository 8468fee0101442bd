"""From the bytes of a file that a person saved to its text."""

from __future__ import annotations

import webencodings

NOT_UNICODE = "is not text in UTF-8 or UTF-16. Save it as UTF-8, which Excel calls CSV UTF-8"


def decode(data: bytes) -> str:
    """UTF-8, unless a byte-order mark says UTF-16. Raises UnicodeDecodeError for all else."""
    return str(webencodings.decode(data, "utf-8", errors="strict")[0])
