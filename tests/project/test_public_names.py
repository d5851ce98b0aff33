"""Every public name and argument is kept for good, so one is added here on purpose and never removed."""

import concurrent.futures
import inspect
import pickle

import pytest

import collrt
from collrt import functional, jagged, sharding

CALLS = """
Pool(n, *, start_method='fork')
abort(status=1)
all_gather(output, input, group=None, async_op=False)
all_gather_coalesced(outputs, inputs, group=None, async_op=False)
all_gather_object(obj, group=None, async_op=False)
all_reduce(array, op='sum', group=None, async_op=False)
all_reduce_coalesced(arrays, op='sum', group=None, async_op=False)
all_to_all(outputs, inputs, group=None, async_op=False)
all_to_all_single(output, input, output_split_sizes=None, input_split_sizes=None, group=None, async_op=False)
barrier(group=None, async_op=False)
broadcast(array, src=None, group=None, async_op=False)
broadcast_object(obj, src=None, group=None, async_op=False)
empty(shape, dtype=<class 'float'>)
gather(array, gather_list=None, dst=None, group=None, async_op=False)
gather_object(obj, dst=None, group=None, async_op=False)
get_rank(group=None)
get_world_size(group=None)
init(backend='shm', *, timeout=600, rank=None, world_size=None, name=None)
irecv(array, src=None, group=None, tag=0)
irecv_object(src=None, group=None, tag=0)
is_initialized()
isend(array, dst, group=None, tag=0)
isend_object(obj, dst, group=None, tag=0)
new_group(ranks, *, timeout=None, sort_ranks=True)
outstanding()
probe(src=None, group=None, tag=0, *, timeout=None)
recv(array, src=None, group=None, tag=0)
recv_object(src=None, group=None, tag=0)
reduce(array, dst=None, op='sum', group=None, async_op=False)
reduce_scatter(output, input, op='sum', group=None, async_op=False)
reduce_scatter_coalesced(outputs, inputs, op='sum', group=None, async_op=False)
scan(array, op='sum', group=None, async_op=False, *, exclusive=False)
scatter(array, scatter_list=None, src=None, group=None, async_op=False)
scatter_object(objs, src=None, group=None, async_op=False)
send(array, dst, group=None, tag=0)
send_object(obj, dst, group=None, tag=0)
sendrecv(array, dst, out, src, group=None, tag=0)
share(array, src=None, group=None)
shared_allocations()
shrink(group=None)
shutdown()
simulate(fn, n, args=())
spawn(fn, n, args=(), *, start_method='fork')
split_group(color, key=0, group=None)
wait_all()
wait_any(works, timeout=None)
zeros(shape, dtype=<class 'float'>)
""".strip().splitlines()
ERRORS = "CollectiveError CollectiveTimeoutError MismatchError PeerLostError"
NAMES = {
    collrt: f"""{" ".join(call.partition("(")[0] for call in CALLS)} {ERRORS} ProcessGroup ReduceOp Work
        functional jagged sharding""",
    collrt.ProcessGroup: "close rank ranks size",
    collrt.Work: "exception get_future is_completed result source_rank tag cancel wait",
    functional: """AsyncArray all_gather all_gather_coalesced all_reduce all_reduce_coalesced
        all_to_all_single broadcast gather permute reduce_scatter reduce_scatter_coalesced scatter""",
    functional.AsyncArray: "dtype is_completed ndim shape split_sizes to_torch wait",
    jagged: "JaggedArray all_gather all_reduce all_to_all broadcast from_list from_padded narrow rebalance",
    jagged.JaggedArray: """all any argmax argmin argsort astype clip contiguous copy cumprod cumsum dot
        dtype from_arrow from_list from_padded from_torch lengths mT max max_length mean min min_length
        narrow ndim offsets prod ragged_axis round shape sort std sum swapaxes to_arrow to_padded to_torch
        transpose values var""",
    collrt.Pool: "close distribute load run size",
    sharding: "Mesh Partial Replicate Shard ShardedArray Sharding arange full ones random zeros",
    sharding.Mesh: "axis_names coordinates from_ranks group ranks shape",
    sharding.ShardedArray: """T all any argmax argmin argpartition argsort astype clip compress conj
        conjugate copy cumprod cumsum diagonal distribute dot dtype fill flatten from_local full imag item
        itemsize load local mT map_shards max mean min nbytes ndim nonzero partition partition_by prod
        ravel real redistribute repeat reshape round save searchsorted shape sharding size sort squeeze std
        sum swapaxes take tobytes tofile tolist trace transpose var view""",
    sharding.Sharding: """addressable_indices_map cut_order from_spec indices_map is_equivalent_to
        is_fully_addressable is_fully_replicated mesh placements ranks shard_shape spec visualize""",
}


def public_names(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.mark.parametrize("owner", NAMES, ids=lambda owner: owner.__name__)
def test_the_names(owner):
    assert public_names(owner) == set(NAMES[owner].split())


def test_the_arguments():
    for call in CALLS:
        name = call.partition("(")[0]
        parameters = inspect.signature(getattr(collrt, name)).parameters.values()
        assert f"{name}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters])}" == call


def test_the_reductions():
    names = {name: name.lower() for name in ("SUM", "AVG", "PROD", "MIN", "MAX", "BAND", "BOR", "BXOR")}
    assert dict(collrt.ReduceOp.__members__) == {**names, "PRODUCT": "prod"}


@pytest.mark.collrt(1)
def test_what_calls_return_has_no_further_names():
    work = collrt.barrier(async_op=True)
    assert public_names(collrt.init()) == public_names(collrt.ProcessGroup)
    assert public_names(work) == public_names(collrt.Work)
    assert public_names(work.get_future()) == public_names(concurrent.futures.Future)


def test_pickles_name_nothing_private():
    things = [getattr(collrt, name) for name in collrt.__all__]
    things = [thing for thing in things if not inspect.ismodule(thing)] + list(collrt.ReduceOp)
    for thing in things:
        assert b"collrt._" not in pickle.dumps(thing), thing
        assert pickle.loads(pickle.dumps(thing)) is thing
    for name in ERRORS.split():
        assert b"collrt._" not in pickle.dumps(getattr(collrt, name)("why")), name


def test_stored_pickles_stay_readable():
    assert pickle.loads(b"ccollrt\nReduceOp\n(Vprod\ntR.") is collrt.ReduceOp.PRODUCT
    for name in ERRORS.split():
        error = pickle.loads(b"ccollrt\n%s\n(Vwhy\ntR." % name.encode())
        assert (type(error), str(error)) == (getattr(collrt, name), "why")
