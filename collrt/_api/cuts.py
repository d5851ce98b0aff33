"""The one rule by which a length is cut among ranks."""

from __future__ import annotations


def cut(length: int, parts: int) -> list[int]:
    """Pieces of ceil(length / parts), so the last ones are short or empty."""
    piece = -(-length // parts)
    return [max(0, min(piece, length - index * piece)) for index in range(parts)]
