import math
import types

import pytest

import collrt
from collrt.sharding import _comm, _redistribute


@pytest.fixture
def calls(monkeypatch):
    """For each rank, the collectives that it called: name, group size and elements received."""
    log = {}

    def record(name, group, count):
        log.setdefault(collrt.get_rank(), []).append((name, group.size, count))

    def watch(name):
        def watched(output, *args, group):
            record(
                name, group, sum(piece.size for piece in (output if isinstance(output, list) else [output]))
            )
            return getattr(collrt, name)(output, *args, group=group)

        return watched

    def watched_move(shape, sends, receives, is_gather):
        def run(local, group):
            boxes = [box for member, box in enumerate(receives) if member != group.rank and box is not None]
            count = sum(math.prod(stop - start for start, stop in box) for box in boxes)
            record("all_gather" if is_gather else "all_to_all", group, count)
            return collrt._native.Move(shape, sends, receives, is_gather)(local, group)

        return run

    spies = {name: watch(name) for name in ("all_to_all", "all_reduce", "reduce_scatter")}
    monkeypatch.setattr(
        _comm, "_native", types.SimpleNamespace(**vars(collrt._native) | spies | {"Move": watched_move})
    )
    _redistribute.make_plan.cache_clear()
    yield log
    _redistribute.make_plan.cache_clear()
