"""Jobs that spawn and connect to each other, sessions, and the end of an MPI process."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from collrt._cli.launch import mpi

START = """\
import os, signal, sys, time
from mpi4py import MPI
comm, parent = MPI.COMM_WORLD, MPI.Comm.Get_parent()
rank = comm.rank
def spawn(count, by=comm):
    return by.Spawn(sys.executable, [__file__], count)
def refusal(call, *args, **options):
    try:
        call(*args, **options)
    except MPI.Exception as error:
        return error.error_class, str(error)
"""
ALONE = os.environ | {"MPI4PY_LIBMPI": mpi.library()}
POOL = """
    from mpi4py.futures import MPIPoolExecutor
    def square(number):
        return number * number if number >= 0 else os._exit(3)
    if __name__ == "__main__":
        with MPIPoolExecutor(2) as pool:
            print(list(pool.map(square, {})))
"""


@pytest.fixture
def script(tmp_path):
    def write(body, start=START):
        (path := tmp_path / "program.py").write_text(start + textwrap.dedent(body))
        return path

    return write


def run_alone(*words):
    return subprocess.run([sys.executable, *words], env=ALONE, capture_output=True, text=True, timeout=50)


def lives(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def test_spawned_programs_get_their_words_and_work_with_their_parents(launch, script, tmp_path):
    (tmp_path / "sub").mkdir()
    body = """
        if parent:
            assert parent.name == "MPI_COMM_PARENT" and MPI.Lookup_name("service") == "a port"
            both = parent
        else:
            rank or MPI.Publish_name("service", "a port")
            kind, text = refusal(comm.Spawn, "no-such-program", root=1)
            assert kind == MPI.ERR_SPAWN and "no-such-program" in text and "not found" in text, text
            words, hints = [[__file__, ":", "-n", "a b", ""], [__file__]], MPI.Info.Create({"wdir": "sub"})
            both = comm.Spawn_multiple([sys.executable] * 2, words, [1, 2], [MPI.INFO_NULL, hints], root=1)
        merged = both.Merge(high=bool(parent))
        assert MPI.Group.Translate_ranks(comm.group, None, merged.group)[rank] == merged.rank
        # Its sides each mix the two jobs.
        mixed = merged.Split(merged.rank % 2).Create_intercomm(0, merged, 1 - merged.rank % 2)
        assert mixed.allgather(merged.rank) == list(range(1 - merged.rank % 2, 5, 2))
        both.Disconnect()
        seen = merged.gather((comm.Get_attr(MPI.APPNUM), sys.argv[1:], os.getcwd().endswith("/sub")))
        seen and print(seen)
    """
    done = launch(2, script(body), cwd=tmp_path)
    expected = [(0, [], False)] * 2 + [(0, [":", "-n", "a b", ""], False)] + [(1, [], True)] * 2
    assert (done.returncode, done.stdout) == (0, f"{expected}\n"), done.stderr


def test_a_pool_executor_runs_without_a_launcher(script):
    done = run_alone(script(POOL.format("range(4)")))
    assert (done.returncode, done.stdout, done.stderr) == (0, "[0, 1, 4, 9]\n", "")


@pytest.mark.slow
def test_a_pool_whose_worker_dies_ends_the_job(launch, script):
    done = launch(1, script(POOL.format("[1, -1]")))
    assert done.returncode not in (0, 124) and "exited with status 3" in done.stderr, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("connected", [True, False])
def test_a_spawned_ranks_failure_reaches_the_exit_status(launch, script, connected):
    body = f"""
        other = parent or spawn(1)
        {connected} or other.Disconnect()
        if rank == 0 and "COLLRT_PARENT" in os.environ:
            os._exit(7)
        if {connected}:
            print(refusal(other.recv, source=0)[0] == MPI.ERR_PROC_ABORTED)
            other.Free()
    """
    done = launch(1, script(body))
    assert (done.returncode, done.stdout) == (7, "True\n" * connected), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), signal.SIGKILL)", "1 / 0"])
def test_spawned_ranks_end_with_their_parent(script, ending):
    body = f"""
        if parent:
            parent.gather(os.getpid(), 0)
            signal.pause()
        print(*spawn(2).gather(None, MPI.ROOT), flush=True)
        {ending}
    """
    done = run_alone(script(body))
    pids = done.stdout.split()
    assert done.returncode in (1, -signal.SIGKILL) and len(pids) == 2
    assert "the rank that spawned this job has ended" in done.stderr and not any(map(lives, pids))


@pytest.mark.slow
def test_separate_jobs_meet_through_a_published_name(launch, script, tmp_path):
    body = """
        role, service = sys.argv[1:]
        if role == "server":
            port = MPI.Open_port()
            MPI.Publish_name(service, port)
            assert refusal(MPI.Publish_name, service, port)[0] == MPI.ERR_SERVICE
            kind, text = refusal(comm.Connect, port, MPI.Info.Create({"timeout": "0.01"}))
            assert kind == MPI.ERR_PORT and "nobody accepted" in text
            print(flush=True)
            other = comm.Accept(port)
            MPI.Unpublish_name(service, port)
            MPI.Close_port(port)
            print(other.allgather("server"))
        else:
            other = comm.Connect(port := MPI.Lookup_name(service), root=1)
            print(other.allgather(rank))
            assert refusal(MPI.Lookup_name, service)[0] == MPI.ERR_NAME
            kind, text = refusal(comm.Connect, port)
            assert kind == MPI.ERR_PORT and "is closed" in text
        other.Disconnect()
    """
    path = script(body)
    command = [sys.executable, path, "server", tmp_path]
    with subprocess.Popen(command, env=ALONE, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline() == "\n"
            done = launch(2, path, "client", tmp_path)
            assert (done.returncode, done.stdout) == (0, "['server']\n" * 2), done.stderr
            assert (server.stdout.read(), server.wait(30)) == ("[0, 1]\n", 0)
        finally:
            server.kill()


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_port_turns_another_user_away(script):
    body = """
        import socket, threading
        port = MPI.Open_port()
        (server := threading.Thread(target=refusal, args=(comm.Accept, port))).start()
        for user in 65534, 0:
            if not (child := os.fork()):
                os.setuid(user)
                (line := socket.socket(socket.AF_UNIX)).connect("\\0" + port)
                os._exit(len(line.recv(1)))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        MPI.Close_port(port)
        server.join()
    """
    done = run_alone(script(body))
    assert (done.returncode, done.stdout) == (0, "0\n1\n"), done.stderr


@pytest.mark.slow
def test_ranks_split_by_the_cpus_that_they_are_bound_to(launch, script):
    body = """
        cpus = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cpus[-(rank % 2)]})
        hints = MPI.Info.Create({"mpi_hw_resource_type": "hwloc://PU"})
        assert MPI.Get_hw_resource_info()["hwloc://PU"] == "true"
        expected = list(range(rank % 2, 3, 2)) if len(cpus) > 1 else None
        assert comm.Split_type(MPI.COMM_TYPE_HW_GUIDED, 0, hints).allgather(rank) == (expected or [0, 1, 2])
        part = comm.Split_type(MPI.COMM_TYPE_HW_UNGUIDED, 0, hints)
        assert (part.allgather(rank) if part else None) == expected
    """
    done = launch(3, script(body))
    assert done.returncode == 0, done.stderr


def test_finalize_waits_for_the_live_ranks(launch, script, tmp_path):
    body = """
        if rank == 1:
            os._exit(0)
        if rank == 2:
            assert refusal(comm.Ssend, b"x", 0)[0] == MPI.ERR_PROC_ABORTED  # so rank 0 is in Finalize
            time.sleep(0.2)
            open("part", "w").close()
        MPI.Finalize()
        assert os.path.exists("part")
    """
    done = launch(3, script(body), cwd=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["1 / 0", "sys.exit('no input')"])
def test_a_failing_rank_ends_the_job_although_it_finalizes(launch, script, ending):
    done = launch(2, script(f"signal.pause() if rank else {ending}"))
    assert done.returncode == 1 and "first failure: rank 0" in done.stderr


@pytest.mark.slow
def test_a_rank_that_finalizes_early_is_blamed(launch, script):
    done = launch(3, script("comm.Barrier() if rank != 1 else MPI.Finalize()"))
    assert done.returncode == 1 and "rank 1 left early" in done.stderr, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_ranks_worker_knows_its_place_but_cannot_communicate(launch, script, method):
    body = f"""
        import multiprocessing
        def look():
            return comm.rank, comm.size, "is not a rank" in refusal(comm.Barrier)[1]
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                assert pool.apply(look) == (rank, 2, True)
            comm.Barrier()
    """
    done = launch(2, script(body))
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("color", [0, pytest.param(3, marks=pytest.mark.slow)])
def test_the_first_communicators_of_a_job_are_all_different(launch, script, color):
    """Their ids come from the smallest numbers, and MPI_Finalize opens one more."""
    body = f"""
        comms = [comm.Split({color})] + [comm.Dup() if n % 2 else comm.Split(n // 2) for n in range(1, 12)]
        sends = [each.isend(n, 1 - rank) for n, each in enumerate(comms)]
        assert [each.recv() for each in reversed(comms)] == list(range(12))[::-1]
        MPI.Request.waitall(sends)
        comms[0].Free()
        time.sleep(0.2 * rank)
        open(f"part{{rank}}", "w").close()
        MPI.Finalize()
        assert os.path.exists("part1")
    """
    path = script(body)
    done = launch(2, path, cwd=path.parent)
    assert done.returncode == 0, done.stderr
