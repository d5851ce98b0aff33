"""Programs under `collrt-launch --jax`."""

import functools
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

PRELUDE = """\
import os, signal, sys
import jax, numpy as np
def total(values):
    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ("x",)), jax.P("x"))
    return jax.jit(jax.numpy.sum)(jax.make_array_from_process_local_data(sharding, np.float32(values)))
rank = int(os.environ["RANK"])
"""


@pytest.fixture
def run(launch):
    return functools.partial(launch, flags=["--jax"], timeout=280)  # JAX's own limits are 300 s


def code(text):
    return "-c", PRELUDE + textwrap.dedent(text)


@pytest.mark.parametrize("ranks", [2, 4])
def test_an_unedited_program_agrees_with_numpy_and_ends_quietly(run, ranks):
    few_types = ["float16"] * (ranks > 2)
    done = run(ranks, Path(__file__).with_name("jax_program.py"), *few_types)
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(done.stdout.splitlines()) == [f"rank {rank} of {ranks} passed" for rank in range(ranks)]


def test_the_example_trains_here_and_on_gloo():
    """The example compares its loss with that of one process."""
    script = Path(__file__).parents[2] / "examples/benchmarks/jax_training.py"
    printed = subprocess.check_output([sys.executable, script, "--rounds", "1"], text=True)
    assert re.search(r"collrt \d+ us, Gloo \d+ us", printed)


def test_the_benchmark_checks_and_times_every_collective():
    bench = [sys.executable, "-m", "collrt._cli.bench", "--suite", "jax", "--sizes", "64,64K", "-n", "2"]
    table = subprocess.check_output(bench, text=True)
    assert len(re.findall(r"(?m)^(psum|psum_scatter|all_gather|all_to_all|ppermute) ", table)) == 10


@pytest.mark.parametrize(
    ("culprit", "ending", "words"),
    [
        (0, "os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL"),
        (0, "1 / 0", "ZeroDivisionError"),
        (1, "sys.exit(7)", "status 7"),
        (1, "sys.exit()", "fatal MPI error"),
    ],
)
def test_a_rank_that_ends_early_ends_the_job(run, culprit, ending, words):
    program = f"""
        jax.distributed.initialize()
        assert total([rank + 1]) == 3
        if rank == {culprit}:
            {ending}
        print(total([1]))
    """
    done = run(2, *code(program))
    verdict = done.stderr.splitlines()[-1]
    assert done.returncode and not done.stdout and words in done.stderr
    assert f"rank {culprit}" in verdict and "time" not in verdict


def test_the_coordinator_stays_on_loopback_and_the_installation_keeps_its_hook(run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mark = 'theirs'")
    program = """
        import sitecustomize
        from mpi4py import MPI
        assert sitecustomize.mark == "theirs"
        try:
            jax.distributed.initialize("localhost:1234", 3, rank)
        except ValueError as error:
            print(error)
        jax.distributed.initialize("localhost:1234", 2, rank)
        assert total([rank + 1]) == 3 == MPI.COMM_WORLD.allreduce(rank + 1)
        own = {os.path.realpath(fd).split("[")[-1][:-1] for fd in os.scandir("/proc/self/fd")}
        tables = [path for path in ("/proc/net/tcp", "/proc/net/tcp6") if os.path.exists(path)]
        rows = [line.split() for path in tables for line in open(path)]
        hosts = {row[1].split(":")[0][-8:] for row in rows if row[3] == "0A" and row[9] in own}
        assert hosts == ({"0100007F"} if rank == 0 else set()), hosts
        jax.distributed.shutdown()
    """
    done = run(2, *code(program), env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("num_processes is 3, but collrt-launch has made it 2") == 2


def test_several_devices_in_a_process_are_refused(run):
    done = run(
        2, *code("jax.config.update('jax_num_cpu_devices', 2); jax.distributed.initialize(); total([1, 2])")
    )
    assert "need one CPU device in each process" in done.stderr.splitlines()[-1]


def test_conversions_share_memory_and_refuse_what_would_change(run):
    program = """
        import collrt, pytest
        from collrt.jax import from_jax, to_jax
        from collrt.sharding import Mesh, Partial, Replicate, Shard, ShardedArray, Sharding
        collrt.init()
        jax.distributed.initialize()
        mesh, whole = Mesh((2, 2), ("a", "b"), [1, 0, 3, 2]), np.arange(64, dtype=np.float32).reshape(8, 8)
        for spec in (), ("a",), (None, "b"), ("b", "a"), (("b", "a"),):
            ours = Sharding.from_spec(mesh, spec)
            assert from_jax(to_jax(ours)) == ours
            array = to_jax(ShardedArray.distribute(whole, ours))
            shard = array.addressable_shards[0]
            np.testing.assert_array_equal(shard.data, whole[shard.index])
            back = from_jax(array)
            assert back.local.ctypes.data == shard.data.unsafe_buffer_pointer()
            assert not back.local.flags.writeable
            np.testing.assert_array_equal(back.full(), whole)
        assert jax.jit(jax.numpy.sum)(array) == whole.sum()
        assert to_jax(back).addressable_data(0).unsafe_buffer_pointer() == back.local.ctypes.data

        keys = ShardedArray.distribute(np.int32([5, 1, 5, 5, 5, 0, 5, 5]), Sharding(Mesh(4), [Shard(0)]))
        assert from_jax(to_jax(keys.partition_by(keys))).full().tolist() == [0, 1, 5, 5, 5, 5, 5, 5]

        last = Sharding(mesh, [Shard(-1), Replicate()])
        assert to_jax(ShardedArray.distribute(whole, last)).sharding.spec == jax.P(None, "a")
        with pytest.raises(ValueError, match="cut unevenly"):
            to_jax(ShardedArray.distribute(whole[:, :7], last))
        with pytest.raises(TypeError, match="would narrow float64"):
            to_jax(ShardedArray.distribute(whole.astype(float), last))
        with pytest.raises(ValueError, match="Partial"):
            to_jax(ShardedArray.from_local(whole, Sharding(mesh, [Partial(), Replicate()])))
        with pytest.raises(TypeError, match="expected a NamedSharding"):
            from_jax(jax.numpy.ones(3))
    """
    done = run(4, *code(program))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("notation", "group"),
    [
        ("replica_groups={{7,5},{0,1}}, to_apply=%add", [7, 5]),
        ("replica_groups={}", list(range(8))),
        ("source_target_pairs={{0,1}}", list(range(8))),
        ("replica_groups=[4,2]<=[8], dimensions={0}", [4, 5]),
        ("replica_groups=[2,4]<=[4,2]T(1,0), dimensions={0}", [1, 3, 5, 7]),
        ("replica_groups=mesh['a'=2,'b'=2,'c'=2] {'c','a'}, dimensions={0}", [0, 4, 1, 5]),
        ("replica_groups=mesh['a'=2,'b'=4], device_ids=([4,2]T(1,0)) {'a'}", [4, 5]),
        ("replica_groups=mesh['a'=2,'b'=4], device_ids=(7,6,5,4,3,2,1,0) {'b':(1)2}", [7, 5]),
    ],
)
def test_every_notation_of_groups(notation, group):
    from collrt.jax._hlo import group_of

    assert group_of(5, 8, notation) == group


def test_counts_that_xla_would_cut_short_are_refused():
    from collrt.jax._hlo import check_length

    check_length("f32[4,536870912]{1,0}", "all-gather", 4)
    for result, name in ("u8[2147483648]{0}", "all-reduce"), ("(f32[536870912]{0}, f32[1]{0})", "all-to-all"):
        with pytest.raises(ValueError, match="too large"):
            check_length(result, name, 4)
