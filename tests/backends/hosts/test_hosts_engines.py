"""Jobs on test hosts, under the real launchers and engines."""

import re
from pathlib import Path

import pytest
from backends.hosts.testbed import ENGINES, Hosts

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]
every_engine = pytest.mark.parametrize("engine", ENGINES)

PROGRAMS = Path(__file__).with_name("programs.py")
CONFORMANCE = Path(__file__).parents[2] / "conformance/run.py"
TIMEOUT = 4  # of the programs that fail


@pytest.fixture
def hosts():
    with Hosts(2, 3) as made:
        yield made
        assert made.shared_memory_names() == []


def assert_passes(job, text="passed\n", count=5):
    codes, output = job.finish(300)
    assert not any(codes) and output.count(text) == count, output


def failures(output):
    """What the ranks reported."""
    return re.findall(r"failed with (.*)", output)


@every_engine
def test_conformance(hosts, engine):
    assert_passes(hosts.start(engine, CONFORMANCE, "--hosts"), "checks passed on 5 ranks", 1)


@every_engine
def test_fold_order_errors_and_bytes_on_the_link(hosts, engine):
    assert_passes(hosts.start(engine, PROGRAMS, "interface"))


def test_ddp_trains(hosts):
    assert_passes(hosts.start("gloo", PROGRAMS, "ddp"))


@pytest.mark.parametrize("engine", ["openmpi", "mpich"])
def test_slurms_variables_and_a_program_that_uses_mpi_itself(hosts, engine):
    assert_passes(hosts.start(engine, PROGRAMS, "beside_mpi"))


@pytest.mark.parametrize(("engine", "victim"), [("gloo", 2), *((engine, 4) for engine in ENGINES)])
def test_a_killed_rank_ends_the_job(hosts, engine, victim):
    codes, output = hosts.start(engine, PROGRAMS, "killed", victim).finish()
    assert all(codes), output
    errors = failures(output)
    assert all(error.startswith("PeerLostError") for error in errors), output
    assert engine != "gloo" or len(errors) >= 2, output  # mpiexec may stop the ranks before they notice


@every_engine
def test_a_cut_link_ends_the_job(hosts, engine):
    job = hosts.start(engine, PROGRAMS, "endless")
    job.await_output("running", 5)
    hosts.cut(1)
    job.await_output("failed with", 2, TIMEOUT + 30)
    assert all(error.startswith("CollectiveTimeoutError") for error in failures(job.output()))
    hosts.await_end_of(PROGRAMS, 20)
    hosts.mend(1)  # the ranks are gone, but Open MPI's mpiexec waits to hear so from its daemon
    codes, output = job.finish(90)
    assert all(codes), output


@every_engine
def test_a_rank_that_leaves_early_is_named(hosts, engine):
    codes, output = hosts.start(engine, PROGRAMS, "leaves_early").finish()
    errors = failures(output)
    assert all(codes) and len(errors) == 4, output
    assert all(re.match("PeerLostError: call 2, .* needs rank 3", error) for error in errors), output


@pytest.mark.parametrize("engine", ["gloo", "openmpi"])
def test_an_interrupted_rank_frees_the_others(hosts, engine):
    codes, output = hosts.start(engine, PROGRAMS, "interrupted").finish()
    assert not any(codes) and output.count("KeyboardInterrupt") == 1, output
    assert output.count("PeerLostError: rank 0 was interrupted in barrier") == 4, output


@every_engine
def test_one_host_without_the_engine_ends_the_job(hosts, engine, tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import os, sys, collrt\n"
        "if os.uname().nodename == 'host1':\n"
        "    sys.modules.update(mpi4py=None, torch=None)\n"
        "collrt.init(timeout=5)\n"
    )
    codes, output = hosts.start(engine, program).finish(60)
    assert all(codes) and "pip install 'collrt[" in output, output
