"""Packages that are built on MPI give their serial results."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

SCHWIMMBAD = """
    import math, schwimmbad
    with schwimmbad.MPIPool() as pool:
        assert pool.map(math.factorial, range(100)) == list(map(math.factorial, range(100)))
        print("same")
"""

PYLOPS_MPI = """
    import numpy as np, pylops, pylops_mpi
    random = np.random.default_rng(0)
    blocks, x = random.standard_normal((comm.size, 12, 8)), random.standard_normal(8 * comm.size)
    serial = pylops.BlockDiag([pylops.MatrixMult(block) for block in blocks])
    operator = pylops_mpi.MPIBlockDiag([pylops.MatrixMult(blocks[rank])])
    y = operator @ pylops_mpi.DistributedArray.to_dist(x)
    np.testing.assert_allclose(y.asarray(), serial @ x)
    start = pylops_mpi.DistributedArray.to_dist(np.zeros_like(x))
    solved = pylops_mpi.cgls(operator, y, x0=start, niter=200, tol=1e-24)[0]
    np.testing.assert_allclose(solved.asarray(), x, atol=1e-8)
    slope = pylops_mpi.MPIFirstDerivative(len(x)) @ pylops_mpi.DistributedArray.to_dist(x)
    np.testing.assert_allclose(slope.asarray(), pylops.FirstDerivative(len(x)) @ x)
    if not rank:
        print("same")
"""

NUMBA_MPI = """
    import numba, numba_mpi, numpy as np

    @numba.njit
    def add_and_pass_on(own, total, passed):
        rank, size = numba_mpi.rank(), numba_mpi.size()
        numba_mpi.allreduce(own, total)
        _, request = numba_mpi.isend(own, (rank + 1) % size, 3)
        numba_mpi.recv(passed, (rank - 1) % size, 3)
        numba_mpi.wait(request)

    inputs, (total, passed) = np.random.default_rng(0).random((comm.size, 50)), np.zeros((2, 50))
    add_and_pass_on(inputs[rank], total, passed)
    assert (total == sum(inputs)).all() and (passed == inputs[rank - 1]).all()
    if not rank:
        print("same")
"""


@pytest.mark.parametrize(
    "code", [SCHWIMMBAD, PYLOPS_MPI, NUMBA_MPI], ids=["schwimmbad", "pylops-mpi", "numba-mpi"]
)
def test_the_result_is_the_serial_one(run_code, code):
    done = run_code(3, code, timeout=280)
    assert (done.returncode, done.stdout) == (0, "same\n"), done.stderr
