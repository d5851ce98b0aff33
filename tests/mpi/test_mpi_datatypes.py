"""The bounds of derived datatypes, where the standard and MPICH part ways."""

import json

# The size, lower bound, extent, true lower bound and true extent that MPICH 5.0 gives.
BOUNDS = {
    "struct([1, 1], [0, 8], [INT.Create_resized(0, 4), DOUBLE])": [12, 0, 16, 0, 16],
    "struct([1], [0], [INT.Create_resized(0, 5)])": [4, 0, 5, 0, 4],
    "struct([1, 1], [0, 5], [INT, INT.Dup()])": [8, 0, 9, 0, 9],
    "struct([1, 1, 0], [0, 5, 0], [INT, INT, CHAR])": [8, 0, 12, 0, 9],
    "struct([1, 0], [0, 41], [CHAR, DOUBLE])": [1, 0, 1, 0, 1],
    "struct([1, 1], [0, 16], [C_DOUBLE_COMPLEX, CHAR])": [17, 0, 24, 0, 17],
    "struct([1, 1], [0, 40], [INT, INT.Create_contiguous(0)])": [4, 0, 40, 0, 40],
    "struct([1, 1], [0, 41], [CHAR, DOUBLE.Create_vector(2, 0, 3)])": [1, 0, 72, 0, 65],
    "struct([1, 1], [0, 8], [INT.Create_resized(2, -7), CHAR.Create_resized(0, -20)])": [5, 2, 0, 0, 9],
    "INT.Create_hvector(2, 1, 5)": [8, 0, 9, 0, 9],
    "INT.Create_vector(2, 0, -3)": [0, -12, 12, -12, 12],
    "INT.Create_indexed_block(0, [2, 5])": [0, 8, 12, 8, 12],
    "INT.Create_hindexed([0, 1], [2, 5])": [4, 5, 4, 5, 4],
    "INT.Create_contiguous(0).Create_resized(1, 5).Create_contiguous(3)": [0, 0, 0, 0, 0],
    "INT.Create_contiguous(0).Create_resized(1, 5).Dup()": [0, 1, 5, 0, 0],
    "INT.Create_resized(2, -8).Create_vector(3, 2, 3)": [24, -54, 48, -56, 60],
    "INT.Create_resized(2, 8).Create_subarray([4], [2], [1])": [8, 0, 32, 8, 12],
    "INT.Create_subarray([4, 5], [2, 0], [1, 1])": [0, 0, 80, 0, 0],
    "INT.Create_darray(2, 1, [4], [DISTRIBUTE_NONE], [DISTRIBUTE_DFLT_DARG], [2])": [8, 0, 16, 8, 8],
}


def test_bounds_are_mpichs(run_code):
    code = f"""
        import json
        names = vars(MPI) | dict(struct=MPI.Datatype.Create_struct)
        types = [eval(text, names) for text in {list(BOUNDS)}]
        print(json.dumps([[made.size, *made.Get_extent(), *made.Get_true_extent()] for made in types]))
    """
    done = run_code(1, code)
    assert done.returncode == 0, done.stderr
    assert dict(zip(BOUNDS, json.loads(done.stdout), strict=True)) == BOUNDS
