"""Mesh and Sharding as values."""

import base64
import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sharding.sharding_cases import (
    COPIES,
    LINE,
    ROWS,
    TERMS,
    check,
    distinct,
    on_ranks,
    quick,
    same,
    shapes,
    shard_of,
    sharding_pairs,
)

import collrt
from collrt.sharding import Mesh, Partial, Replicate, Shard, ShardedArray, Sharding

MESH = Mesh((2, 4), ("dp", "tp"))

# Written by release 0.1.0. Never regenerate it: users' files hold such bytes.
STORED = (
    b"\x80\x02]q\x00(ccollrt.sharding\nSharding\nq\x01ccollrt.sh"
    b"arding\nMesh\nq\x02K\x02K\x01K\x02\x87q\x03X\x01\x00\x00\x00aq\x04X\x01\x00\x00\x00bq\x05X\x01\x00\x00\x00"
    b"cq\x06\x87q\x07(K\x03K\x01K\x02K\x00tq\x08\x87q\tRq\nccollrt.sharding\nSha"
    b"rd\nq\x0bK\x01\x85q\x0cRq\rccollrt.sharding\nReplicate\nq\x0e)R"
    b"q\x0fh\x0bK\x01\x85q\x10Rq\x11\x87q\x12h\x06h\x05h\x04\x87q\x13\x87q\x14Rq\x15h\x01h\nccollrt.sh"
    b"arding\nPartial\nq\x16X\x03\x00\x00\x00maxq\x17\x85q\x18Rq\x19h\x0e)Rq\x1ah\x0bJ\xff\xff"
    b"\xff\xff\x85q\x1bRq\x1c\x87q\x1dh\x04h\x05h\x06\x87q\x1e\x87q\x1fRq e."
)
STORED_SHARD = base64.b64decode(
    "gASVCQEAAAAAAACMD2NvbGxydC5zaGFyZGluZ5SMDFNoYXJkZWRBcnJheZSTlCmBlCiMFm51bXB5Ll9jb3JlLm11bHRpYXJyYXmU"
    "jAxfcmVjb25zdHJ1Y3SUk5SMBW51bXB5lIwHbmRhcnJheZSTlEsAhZRDAWKUh5RSlChLAUsChZRoB4wFZHR5cGWUk5SMAmkylImI"
    "h5RSlChLA4wBPJROTk5K/////0r/////SwB0lGKJQwQCAAMAlHSUYksFhZRoAIwIU2hhcmRpbmeUk5RoAIwETWVzaJSTlEsDhZSM"
    "AXiUhZRLAEsBSwKHlIeUUpRoAIwFU2hhcmSUk5RLAIWUUpSFlGgehZSHlFKUSwF0lGIu"
)


def stored_values():
    mesh = Mesh((2, 1, 2), ("a", "b", "c"), [3, 1, 2, 0])
    return [
        Sharding.from_spec(mesh, (None, ("c", "a"))),
        Sharding(mesh, [Partial("max"), Replicate(), Shard(-1)]),
    ]


def test_stored_pickles_still_load():
    assert pickle.loads(STORED) == stored_values()


def test_a_new_pickle_format_needs_stored_bytes_of_its_own():
    assert pickle.dumps(pickle.loads(STORED), 2) == STORED


def test_a_stored_shard_still_loads_on_its_rank():
    x = np.arange(5, dtype="<i2")

    @on_ranks(3)
    def _(rank):
        a = ShardedArray.distribute(x, ROWS)
        check(pickle.loads(STORED_SHARD if rank == 1 else pickle.dumps(a)), x)


def test_pickles_name_only_the_public_module():
    for value in (stored_values(), pickle.loads(STORED_SHARD)):
        assert b"sharding._" not in pickle.dumps(value)


@quick(60)
@given(st.data(), shapes())
def test_indices_match_repeated_slicing(data, shape):
    sharding, _ = data.draw(sharding_pairs(len(shape), 0, ("sum", None)))
    x = distinct(shape)
    indices = sharding.indices_map(shape)
    assert tuple(indices) == sharding.ranks
    for rank, index in indices.items():
        same(x[(*index, ...)], shard_of(x, sharding, rank))
        assert sharding.shard_shape(shape, rank) == x[index].shape
    for twin in (pickle.loads(pickle.dumps(sharding)), copy.deepcopy(sharding), eval(repr(sharding))):
        assert twin == sharding and hash(twin) == hash(sharding)


@quick(60)
@given(sharding_pairs(2, 2))
def test_equivalent_means_the_same_indices_for_every_shape(pair):
    first, second = pair
    agree = all(first.indices_map((n, n)) == second.indices_map((n, n)) for n in range(1, 18))
    assert first.is_equivalent_to(second, 2) == agree


def test_equivalence_ignores_spelling():
    padded = Mesh((1, 3), ("one", "other"))
    assert ROWS.is_equivalent_to(Sharding(padded, [Partial(), Shard(-2)]), 2)
    assert not ROWS.is_equivalent_to(Sharding(padded, [Partial(), Shard(-2)]), 3)
    assert not TERMS.is_equivalent_to(COPIES, 1)
    assert not TERMS.is_equivalent_to(Sharding(LINE, [Partial("max")]), 1)


def test_both_notations_make_equal_values():
    assert Sharding.from_spec(MESH, ("tp", "dp")) == Sharding(MESH, [Shard(1), Shard(0)])
    assert Sharding.from_spec(MESH, (("dp", "tp"), None)) == Sharding(MESH, [Shard(0), Shard(0)])
    assert Sharding.from_spec(MESH, (("tp", "dp"),)) != Sharding(MESH, [Shard(0), Shard(0)])
    assert Sharding(Mesh(2, "tp"), [Shard(0)], "tp").cut_order == ("tp",)
    assert Sharding.from_spec(MESH, ()).is_fully_replicated
    assert not TERMS.is_fully_replicated and not ROWS.is_fully_replicated
    assert Partial("PRODUCT") == Partial(collrt.ReduceOp.PRODUCT) == Partial("prod")


def test_shard_shape_names_the_uneven_axis():
    sharding = Sharding.from_spec(MESH, ("dp", "tp"))
    assert sharding.shard_shape((4, 8, 3)) == (2, 2, 3)
    with pytest.raises(ValueError, match="axis 1"):
        sharding.shard_shape((4, 6))


def test_visualize():
    assert Sharding.from_spec(Mesh((2, 2), ("a", "b")), (None, "b")).visualize((4, 5)).splitlines() == [
        "      0:3   3:5",
        "    +-----+-----+",
        "0:4 | 0,2 | 1,3 |",
        "    +-----+-----+",
    ]
    assert "[2:2, :, :]" in ROWS.visualize((2, 1, 1))
    assert "| 0,1,2 |" in TERMS.visualize(()) and "partial sum over x" in TERMS.visualize((4,))


def test_a_rank_sees_its_own_sub_meshes_and_groups():
    grid = np.array([[5, 0, 3], [1, 4, 2]])
    mesh = Mesh((2, 3), ("dp", "tp"), grid)

    @on_ranks(6)
    def _(rank):
        row, column = mesh.coordinates(rank)
        assert grid[row, column] == rank
        assert mesh["tp"] == Mesh((3,), ("tp",), grid[row])
        assert mesh["tp", "dp"].ranks == tuple(grid.T.flat)
        group = mesh.group("dp")
        assert group is mesh.group("dp") and group.rank == row
        assert collrt.all_gather_object(rank, group=group) == list(grid[:, column])
        assert ROWS.addressable_indices_map((3,)) == ({rank: (slice(rank, rank + 1),)} if rank < 3 else {})
        assert Sharding(Mesh(1, "x", [4]), [Shard(0)]).is_fully_addressable == (rank == 4)


def test_cached_groups_go_with_their_world():
    groups = on_ranks(4)(lambda rank: weakref.ref(Mesh((2, 2)).group("axis0")))
    gc.collect()
    assert [group() for group in groups] == [None] * 4


def test_questions_about_a_layout_join_no_job():
    assert MESH["tp"].ranks == (0, 1, 2, 3)
    assert ROWS.addressable_indices_map((4,)) == {0: (slice(0, 2),)}
    assert not collrt.is_initialized()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Mesh((2, 0), ("a", "b")), ValueError, "a rank at least"),
        (lambda: Mesh((-1,), ("a",)), ValueError, "negative"),
        (lambda: Mesh((2.0,), ("a",)), TypeError, "integer"),
        (lambda: Mesh((2, 2), "ab"), ValueError, "2 axis names"),
        (lambda: Mesh((2, 2), ("a", "a")), ValueError, "repeated"),
        (lambda: Mesh((2,), (0,)), TypeError, "strings"),
        (lambda: Mesh((2,), "a", [0, 1, 2]), ValueError, "needs 2 ranks"),
        (lambda: Mesh((2,), "a", [1, 1]), ValueError, "rank 1 is in the mesh 2 times"),
        (lambda: Mesh((2,), "a", [0, -1]), ValueError, "negative"),
        (lambda: MESH.coordinates(8), ValueError, "rank 8"),
        (lambda: MESH["pp"], ValueError, "no axis 'pp'"),
        (lambda: LINE["x", "x"], ValueError, "repeated"),
        (lambda: Mesh((2, 2), {"a", "b"}), TypeError, "need an order"),
        (lambda: Sharding.from_spec(MESH, ({"dp", "tp"},)), TypeError, "need an order"),
        (lambda: Shard("x"), TypeError, "integer"),
        (lambda: Partial("median"), ValueError, "median"),
        (lambda: Sharding(MESH, [Shard(0)]), ValueError, "one placement each"),
        (lambda: Sharding(MESH, ["dp", None]), TypeError, "from_spec"),
        (lambda: Sharding(LINE, [Replicate]), TypeError, "a placement is"),
        (lambda: Sharding(LINE, Shard(0)), TypeError, "a list"),
        (lambda: Sharding(MESH, [Partial(), Partial("max")]), ValueError, "mixes"),
        (lambda: Sharding(MESH, [Shard(0), Shard(0)], ("tp",)), ValueError, "cut_order"),
        (lambda: Sharding.from_spec(MESH, ("dp", ("tp", "dp"))), ValueError, "'dp' is used more"),
        (lambda: Sharding.from_spec(MESH, "dp"), TypeError, "a tuple"),
        (lambda: ROWS.indices_map(()), ValueError, "0-dimensional"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()
