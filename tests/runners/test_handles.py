"""Handles of a Pool: NumPy's results, the shards' lifetime, and failures."""

import copy
import gc
import os
import pickle
import signal
import time
import weakref

import numpy as np
import pytest
from faults.forked_job import eventually

import collrt
from collrt._runners import shards
from collrt.sharding import Mesh, Partial, Shard, ShardedArray, Sharding

TABLE = np.random.default_rng(3).normal(size=(11, 4))


@pytest.fixture(scope="module")
def pool():
    with collrt.Pool(3) as made:
        yield made


def count_held():
    return len(shards.held)


def private_mib(pid):
    with open(f"/proc/{pid}/status") as status:
        return sum(int(line.split()[1]) for line in status if line.startswith("RssAnon")) >> 10


EXPRESSIONS = """
(2 * a - TABLE) / (1 + abs(a)) ** 2
TABLE[0] < a
-a.T @ a
a @ TABLE[0]
a[2:9:2, ::-1]
a[4]
a[[7, 0, 7]]
a[a[:, 0] > 0]
a[:0]
a.astype(np.float32).std(axis=0, ddof=1)
a.reshape(4, 11)
np.concatenate([a, TABLE, a])
np.where(a > 0, a, 0)
np.add.reduce(a, axis=0)
np.sort(a, axis=0)
divmod(a, 0.5)[1]
np.nonzero(a > 1)[0]
copy.deepcopy(a)
""".strip().splitlines()
PLAIN = """
a.sum()
a[3, 1]
a[:, 0] @ a[:, 1]
(len(a), a.shape, a.ndim, a.size, a.nbytes, np.shape(a))
(TABLE[5, 2] in a, bool(a[:1, :1]), a.item(6), np.allclose(a, TABLE))
[row.max() for row in a[:2]]
a.tolist()[7]
np.histogram(a, 3)[0].tolist()
""".strip().splitlines()


@pytest.mark.parametrize("axis", [0, -1, None])
def test_expressions_agree_with_numpy(pool, axis):
    a = pool.distribute(TABLE, axis)
    for text in EXPRESSIONS + PLAIN:
        found, expected = (eval(text, globals() | {"a": each, "copy": copy}) for each in (a, TABLE))
        assert type(found) is (type(expected) if text in PLAIN else type(a)), text
        assert getattr(found, "shape", None) == getattr(expected, "shape", None), text
        if isinstance(expected, tuple):
            assert found == expected, text
        else:
            assert np.asarray(found).dtype == np.asarray(expected).dtype, text
            np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-5, err_msg=text)


def write(a):
    same, column = a, a[:, 1]
    a += 1
    column *= 2
    a[3] = [1, 2, 3, 4]
    a[a < 0] = 0
    a.real = a + 1
    assert same is a and np.sqrt(a, out=a) is a and np.clip(a, 0, 1.5, a) is a
    column.sort()
    np.random.default_rng(1).shuffle(a)
    return a


@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_writes_reach_the_array_and_its_views(pool):
    np.testing.assert_array_equal(np.asarray(write(pool.distribute(TABLE))), write(TABLE.copy()))


def test_a_plain_array_as_the_target_is_written_or_refused(pool):
    def add(plain, a):
        plain += a

    for change in add, np.copyto, lambda plain, a: np.add.at(plain, np.arange(11) // 2, a):
        change(expected := np.ones((11, 4)), TABLE)
        for axis in 0, None:
            try:
                change(plain := np.ones((11, 4)), pool.distribute(TABLE, axis))
            except TypeError as refusal:
                assert change is not add and "sharded" in str(refusal).lower()
            else:
                np.testing.assert_allclose(plain, expected)


def test_handles_go_to_the_ranks_and_come_back(pool, tmp_path):
    np.save(tmp_path / "table.npy", TABLE)
    a = pool.load(tmp_path / "table.npy")
    assert repr(a) == f"<collrt handle: shape=(11, 4), dtype=float64, {Shard(0)!r} over 3 ranks>"
    assert a.sharding.placements == (Shard(0),) and "mean" in dir(a) and not hasattr(a, "local")
    assert pool.run(lambda x: (type(x) is ShardedArray, len(x.local)), x=a) == [(True, n) for n in (4, 4, 3)]
    results = pool.run(lambda: {"twice": 2 * a, "rank": collrt.get_rank()})
    assert results[0]["twice"] is results[2]["twice"] and results[2]["rank"] == 2
    results[0]["twice"].save(tmp_path / "twice.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "twice.npy"), 2 * TABLE)
    np.testing.assert_array_equal(pool.distribute(a, 1).map_shards(np.negative).full(), -TABLE)
    terms = pool.run(lambda: ShardedArray.from_local(TABLE, Sharding(Mesh(3), [Partial()])))[0]
    np.testing.assert_allclose(np.asarray(terms), 3 * TABLE)
    on_two = a.redistribute(Sharding(Mesh(2, ranks=[2, 0]), [Shard(1)]))
    np.testing.assert_array_equal(np.asarray(on_two, np.float32), TABLE.astype(np.float32))


def test_mistakes_are_named_and_leave_no_array_behind(pool, tmp_path):
    a = pool.distribute(TABLE)
    gc.collect()
    before = pool.run(count_held)
    with collrt.Pool(1) as other:
        for mistake, kind, message in [
            (lambda: a + np.ones(5), ValueError, "broadcast"),
            (lambda: a[11], IndexError, "11"),
            (lambda: a.nothing, AttributeError, "nothing"),
            (lambda: pool.distribute(TABLE, 2), ValueError, "2"),
            (lambda: pool.load(tmp_path / "none.npy"), FileNotFoundError, "none.npy"),
            (lambda: pool.run(lambda: collrt.get_rank() and a), ValueError, "different sharded arrays"),
            (lambda: pool.run(lambda: (a, 1 / collrt.get_rank())), ZeroDivisionError, "zero"),
            (lambda: other.distribute(TABLE) + a, TypeError, "only to its own pool"),
            (lambda: pickle.dumps(a), TypeError, "np.asarray"),
        ]:
            with pytest.raises(kind, match=message):
                mistake()
    assert pool.run(count_held) == before and a.max() == TABLE.max()


def test_dropping_a_handle_frees_its_shards(pool):
    cell = {"__name__": "cell", "weakref": weakref, "a": pool.distribute(TABLE)}
    exec("pair = [a, a + 1]\ndef watch():\n    global seen\n    seen = list(map(weakref.ref, pair))", cell)
    exec("def alive():\n    return [each() is not None for each in seen]", cell)
    pool.run(cell["watch"])
    del cell["a"]
    assert pool.run(cell["alive"]) == [[True, True]] * 3
    del cell["pair"]
    assert pool.run(cell["alive"]) == [[False, False]] * 3
    pid = pool.run(os.getpid)[1]
    before, large = private_mib(pid), pool.distribute(np.ones(40 << 20, np.uint8), None)
    assert private_mib(pid) >= before + 35
    del large
    eventually(lambda: private_mib(pid) < before + 10, "the shard's memory, without another call")


def test_an_interrupt_keeps_handles_and_leaves_no_array_half_written(pool):
    a, caller = pool.distribute(TABLE), os.getpid()

    class Late:
        """A 1 that one rank gets only after a Ctrl-C."""

        def __reduce__(self):
            return interrupt, (0.3,)

    def interrupt(seconds):
        if collrt.get_rank() == 1:
            os.kill(caller, signal.SIGINT)
            time.sleep(seconds)
        return 1

    with pytest.raises(KeyboardInterrupt):
        a.map_shards(lambda shard: shard + interrupt(600))
    with pytest.raises(KeyboardInterrupt):
        a += Late()
    np.testing.assert_array_equal(np.asarray(a), TABLE + 1)


def test_handles_say_when_their_array_is_gone():
    with collrt.Pool(2) as pool:
        old = pool.distribute(TABLE)
        with pytest.raises(collrt.PeerLostError):
            pool.run(lambda: collrt.get_rank() and os._exit(5))
        with pytest.raises(collrt.PeerLostError, match="lost a shard, since rank 1 exited with status 5"):
            old.sum()
        assert pool.run(count_held) == [0, 0] and repr(old).endswith("lost>")
        new = pool.distribute(TABLE)
        assert new.max() == TABLE.max()
    with pytest.raises(ValueError, match="the pool is closed"):
        np.asarray(new)
    assert repr(new).endswith("closed>")
