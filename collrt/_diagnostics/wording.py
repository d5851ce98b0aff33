"""Phrases that the core and the launcher share. The launcher must load this without the extension."""

from __future__ import annotations

import itertools
from collections.abc import Iterable


def name_ranks(ranks: Iterable[int]) -> str:
    """For instance "rank 3" or "ranks 0-2, 5"."""
    ordered = sorted(ranks)
    runs = [
        [rank for _, rank in run]
        for _, run in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    ]
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
    return f"rank {text}" if len(ordered) == 1 else f"ranks {text}"
