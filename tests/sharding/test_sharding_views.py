"""Where NumPy gives a view, a write shows on both sides or is refused, and never goes missing."""

import random
import time

import numpy as np
import pytest
from sharding.sharding_cases import ROWS, check, distinct, on_ranks

import collrt
from collrt import jagged, sharding
from collrt.sharding import Mesh, Shard, ShardedArray, Sharding

VIEWS = """
a.reshape(3, 12)
a.reshape(4, 9)[1:].T
a.reshape(4, 9).reshape(9, 4)
a.ravel()
a.ravel("F")
a.T.ravel()
a.T.ravel("F")
a[:, ::2].ravel()
a[:, ::2].reshape(-1)
a[:, :3].reshape(-1)
a[::2, 0].ravel()
a[1:5].reshape(2, 2, 3, 2)
a.diagonal()
np.einsum("ij->ji", a)
np.broadcast_to(a[2], (2, 6))
np.broadcast_to(a, (2, 6, 6)).reshape(-1)
a.conj()
""".strip().splitlines()


def written(line, a, target):
    """The values of both arrays after a write to one of them."""
    arrays = {"base": a, "view": eval(line)}
    arrays[target] += 100
    return [each.full() if isinstance(each, ShardedArray) else each for each in arrays.values()]


@pytest.mark.parametrize(("ranks", "axis"), [(1, 0), (2, 0), (2, 1), (5, 0)])
def test_a_write_is_seen_as_in_numpy_or_refused(ranks, axis):
    @on_ranks(ranks)
    def _(rank):
        for line in VIEWS:
            for target in "base", "view":
                x = distinct((6, 6))
                a = ShardedArray.distribute(x, Sharding(Mesh(ranks), [Shard(axis)]), src=None)
                view = eval(line, {"a": x, "np": np})
                if target == "view" and not view.flags.writeable:
                    with pytest.raises(ValueError, match=r"read-only|is a copy here"):
                        written(line, a, target)
                    continue
                try:
                    actual = written(line, a, target)
                except ValueError as error:
                    assert "is a copy here" in str(error) and np.shares_memory(view, x), line
                    check(a, x + 100 * (target == "base"))
                else:
                    np.testing.assert_equal(actual, written(line, x, target), line)


def test_a_moved_reshape_is_an_ordinary_array_once_its_original_is_gone():
    @on_ranks(3)
    def _(rank):
        a = sharding.arange(12, ROWS)
        table, other = a.reshape(4, 3), a.reshape(2, 6)
        for array in a, table:
            with pytest.raises(ValueError, match="read-only"):
                array.local += 1
        del a, array
        table += 1
        table.local += 1
        check(table, np.arange(12).reshape(4, 3) + 2)
        with pytest.raises(ValueError, match="take it again"):
            other.sum()
        table -= np.diagonal(table)
        check(table, np.arange(12).reshape(4, 3) - [0, 4, 8])


def test_a_write_to_one_record_is_refused():
    @on_ranks(3)
    def _(rank):
        with pytest.raises(ValueError, match="read-only"):
            sharding.zeros(5, ROWS, [("x", "i4")])[3]["x"] = 1


@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_shuffling_keeps_every_row():
    x = distinct((9, 2), float)
    x[3, 1] = np.nan
    expected = np.random.default_rng(1).permutation(x)

    @on_ranks(3)
    def _(rank):
        a = ShardedArray.distribute(x, ROWS, src=None)
        np.random.default_rng(1).shuffle(a)
        check(a, expected)
        random.Random(0).shuffle(a)
        assert sorted(a.full()[:, 0]) == sorted(x[:, 0])
        y = a.full()
        for each in a, y:  # these are no swaps
            each[0] = each[1]
            each[1] = each[0]
            source, target = each[2], each[4]
            each[4] = source
            target += 1
            each[2] = target
        check(a, y)

    batch = jagged.from_list(x)
    np.random.default_rng(1).shuffle(batch)
    np.testing.assert_array_equal(batch.to_padded(), expected)
    with pytest.raises(ValueError, match="cannot swap"):
        np.random.default_rng(3).shuffle(batch := jagged.from_list([[1], [2, 3]]))
    assert batch.values.tolist() == [1, 2, 3]


def test_a_dry_run_writes_no_file(tmp_path):
    np.save(tmp_path / "old.npy", np.arange(5))
    collrt.init("fake", rank=1, world_size=3)
    try:
        for name in "old.npy", "new.npy":
            sharding.ones((7, 2), ROWS, "f4").save(tmp_path / name)
            loaded = ShardedArray.load(tmp_path / name, ROWS)
            assert (loaded.shape, loaded.dtype) == ((7, 2), "f4")
    finally:
        collrt.shutdown()
    assert [path.name for path in tmp_path.iterdir()] == ["old.npy"]
    assert np.load(tmp_path / "old.npy").tolist() == [0, 1, 2, 3, 4]


def test_a_shard_is_read_after_the_collective_that_writes_it():
    @on_ranks(3)
    def _(rank):
        for read in lambda a: a.sum(), lambda a: (a + 0).sum(), lambda a: a.mean() * 6:
            (a := sharding.ones(6, ROWS)).sum()
            time.sleep(0.02 * rank)
            work = collrt.all_reduce(a.local, async_op=True)
            assert read(a) == 18
            work.wait()
