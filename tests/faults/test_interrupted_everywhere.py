"""Wherever Python can deliver Ctrl-C in a public call, no rank hangs and none pairs with half a call."""

import itertools
import signal
import sys
import warnings

import numpy as np
import pytest

import collrt
from collrt import functional as F
from collrt import jagged
from collrt.sharding import Mesh, Shard, ShardedArray, Sharding

SIZE = 3
LARGE = np.arange(6000.0)
ROWS, COLUMNS = (Sharding(Mesh(SIZE), [Shard(axis)]) for axis in (0, 1))
TABLE = np.arange(42.0).reshape(7, 6)


def batch():
    return jagged.from_list([LARGE, LARGE[:2], LARGE[:0]])


def on_rows(use):
    def prepare():
        rows = ShardedArray.distribute(TABLE, ROWS, src=None)
        return lambda: use(rows)

    return prepare


def plain(call):
    return lambda: call


CALLS = {
    "all_reduce": plain(lambda: collrt.all_reduce(np.ones(9)[::2], async_op=True).get_future().result()),
    "broadcast_object": plain(lambda: collrt.broadcast_object([LARGE, LARGE + 1], 1)),
    "all_gather_object": plain(lambda: collrt.all_gather_object({"x": LARGE})),
    "gather_object": plain(lambda: collrt.gather_object(LARGE, 1, async_op=True).result()),
    "scatter_object": plain(lambda: collrt.scatter_object([LARGE] * SIZE, 1)),
    "share": plain(lambda: collrt.share(LARGE, 1)),
    "functional.all_reduce": plain(lambda: F.all_reduce([1, 2]).wait()),
    "functional.all_gather": plain(lambda: F.all_gather(TABLE, 1).wait()),
    "functional.all_to_all_single": plain(lambda: F.all_to_all_single(LARGE).wait()),
    "functional.broadcast": plain(lambda: F.broadcast(LARGE, 1).wait()),
    "functional.gather": plain(lambda: F.gather(LARGE, 1).wait()),
    "functional.scatter": plain(lambda: F.scatter(LARGE, 1).wait()),
    "functional.reduce_scatter": plain(lambda: F.reduce_scatter(TABLE).wait()),
    "functional.permute": plain(lambda: F.permute(TABLE, [1, 2, 0]).wait()),
    "jagged.all_gather": plain(lambda: jagged.all_gather(batch())),
    "jagged.all_to_all": plain(lambda: jagged.all_to_all(batch(), None)),
    "jagged.broadcast": plain(lambda: jagged.broadcast(batch(), 1)),
    "jagged.all_reduce": plain(lambda: jagged.all_reduce(batch())),
    "jagged.rebalance": plain(lambda: jagged.rebalance(batch(), async_op=True).result()),
    "distribute": plain(lambda: ShardedArray.distribute(TABLE, COLUMNS, src=1)),
    "from_local": plain(lambda: ShardedArray.from_local(TABLE[: 1 + collrt.get_rank()], ROWS)),
    "redistribute": on_rows(lambda rows: rows.redistribute(COLUMNS)),
    "full": on_rows(lambda rows: rows.full()),
    "mean": on_rows(lambda rows: rows.mean(axis=0)),
    "max": on_rows(lambda rows: rows.max()),
    "shift": on_rows(lambda rows: rows[1:] + rows[:-1]),
    "index": on_rows(lambda rows: rows[[6, 0]]),
    "reshape": on_rows(lambda rows: rows.reshape(6, 7)),
    "cumsum": on_rows(lambda rows: rows.cumsum(0)),
    "sort": on_rows(lambda rows: np.sort(rows, 0)),
    "save": on_rows(lambda rows: rows.save("table.npy")),
    "load": plain(lambda: ShardedArray.load("stored.npy", COLUMNS)),
}


def run_with_ctrl_c_at(point, call):
    """Returns how many points the call passed. Python looks for signals at these two events."""
    seen = itertools.count()

    def profile(frame, event, _):
        ours = frame.f_globals.get("__name__", "").startswith("collrt.")
        if ours and event in ("call", "c_return") and next(seen) == point:
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(profile)
        call()
    except (KeyboardInterrupt, collrt.CollectiveError):
        pass
    finally:
        sys.setprofile(None)
    return next(seen)


def attempt(prepare, point, job):
    """In a world of its own, since an interrupted call may end its groups."""
    rank = collrt.get_rank()
    collrt.shutdown()
    collrt.init(name=job, rank=rank, world_size=SIZE, timeout=30)
    points = run_with_ctrl_c_at(point if rank == 1 else -1, prepare())
    try:
        if prepare is CALLS["all_gather_object"]:
            collrt.barrier()  # a rank that never began the call could not be told from one that is making it
        assert collrt.all_gather_object(("after", rank)) == [("after", other) for other in range(SIZE)]
    except collrt.CollectiveError as error:
        assert not isinstance(error, collrt.CollectiveTimeoutError), f"at point {point}"
        assert point >= 0, "nothing was interrupted"
    return points


def interrupt_each(folder, names, most_points):
    warnings.simplefilter("ignore")
    sys.unraisablehook = lambda _: None  # Ctrl-C may land in a finalizer
    jobs = (f"{folder} {number}" for number in itertools.count())
    for name in names:
        attempt(CALLS[name], -1, next(jobs))  # the first call imports modules and fills caches
        points = collrt.broadcast_object(attempt(CALLS[name], -1, next(jobs)), 1)
        assert points or name == "all_reduce"
        for point in np.random.default_rng(5).permutation(points)[:most_points]:
            attempt(CALLS[name], point, next(jobs))


@pytest.mark.parametrize(
    "most_points", [4, pytest.param(None, marks=[pytest.mark.slow, pytest.mark.timeout(600)])]
)
def test_every_call(tmp_path, monkeypatch, most_points):
    monkeypatch.chdir(tmp_path)
    np.save("stored.npy", TABLE)
    collrt.spawn(interrupt_each, SIZE, (str(tmp_path), list(CALLS), most_points))
