"""File I/O against NumPy, on any number of ranks. The files go in the present folder."""

import contextlib
import fcntl
import os
import resource
import struct
import sys
import threading
from pathlib import Path

import numpy as np
from mpi4py import MPI
from numpy.testing import assert_array_equal
from programs import comm, raises, random_datatype, rank, size

DATA = Path("data")
CREATE = MPI.MODE_RDWR | MPI.MODE_CREATE


@contextlib.contextmanager
def opened(content=b"", mode=CREATE, by=comm):
    comm.Barrier()
    if rank == 0:
        DATA.write_bytes(bytes(content))
    comm.Barrier()
    file = MPI.File.Open(by, DATA, mode)
    yield file
    file.Close()
    comm.Barrier()


def columns(rows):
    """One of every `size` doubles."""
    return MPI.DOUBLE.Create_vector(rows, 1, size).Commit()


def count_of(call, *arguments, unit=MPI.BYTE):
    call(*arguments, status := MPI.Status())
    return status.Get_count(unit)


def split(begin, end):
    return lambda offset, data, status: (begin(offset, data), end(data, status))


def waited(start):
    return lambda offset, data, status: start(offset, data).Wait(status)


def case_random_partitions_move_as_numpy_says():
    random = np.random.default_rng(size)
    for turn, (cells, width) in enumerate([(40, 1), (30_000, 1), (9_000, 40), (50, 5_000)] * 4):
        # Each cell goes to one rank, or to none. The last rank's may be few and far between.
        weights = np.r_[np.ones(size - 1), random.choice([1, 0.002]), random.choice([0, 1])]
        owners = random.choice(size + 1, cells, p=weights / weights.sum())
        owners[:size] = range(size)
        old, new = random.integers(1, 1 << 30, (2, 2, cells, width), "i4")
        mine = new[:, owners == rank].ravel()
        places = (width * np.flatnonzero(owners == rank)).tolist()
        filetype = MPI.INT.Create_indexed_block(width, places).Create_resized(0, 4 * cells * width).Commit()
        step = random.integers(1, 3)
        item = MPI.INT.Create_resized(0, 4 * step).Commit()
        with opened(b"abc" + old.tobytes()) as file:
            file.Set_view(3, MPI.INT, filetype)
            write, read = [
                (file.Write_at_all, file.Read_at_all),
                (file.Write_at, file.Read_at),
                (waited(file.Iwrite_at_all), waited(file.Iread_at_all)),
                (
                    split(file.Write_at_all_begin, file.Write_at_all_end),
                    split(file.Read_at_all_begin, file.Read_at_all_end),
                ),
            ][turn // 4]
            cut = len(mine) // 3
            for start, part in (cut, mine[cut:]), (0, mine[:cut]):
                assert count_of(write, start, [part.repeat(step), len(part), item]) == part.nbytes
            file.Sync()
            expected = np.where((owners < size)[:, None], new, old)
            assert DATA.read_bytes() == b"abc" + expected.tobytes()
            back = np.zeros((len(mine) + 5, step), "i4")
            assert count_of(read, cut, [back[cut:], len(back) - cut, item]) == mine[cut:].nbytes
            assert_array_equal(back[cut:-5, 0], mine[cut:])
            assert not back[-5:].any() and not back[:, 1:].any()


def case_any_datatype_is_a_view_to_read_through():
    random, content = np.random.default_rng(rank), np.arange(1 << 16, dtype="i4")
    with opened(content, MPI.MODE_RDONLY, MPI.COMM_SELF) as file:
        for _ in range(150):
            made, offsets = random_datatype(random, 3)
            if not len(offsets):
                continue
            extent, offsets = int(random.integers(0, np.ptp(offsets) + 9)), offsets - (low := offsets.min())
            shifted = made.Create_hindexed([1], [-4 * low]).Create_resized(0, 4 * extent).Commit()
            origin = len(content) - int(random.integers(1, 4 * (offsets.max() + 1)))
            file.Set_view(4 * origin, MPI.INT, shifted)
            start = int(random.integers(len(offsets)))
            places = (origin + extent * np.arange(3)[:, None] + offsets).ravel()[start:]
            present = np.argmax(np.r_[places >= len(content), True])
            got = np.zeros(len(places), "i4")
            assert count_of(file.Read_at, start, got, unit=MPI.INT) == present
            assert_array_equal(got[:present], places[:present])
            assert file.Get_byte_offset(start) == 4 * places[0]


def case_ranks_that_overlap_leave_the_holes_alone():
    with opened(np.full(40_000, -1.0)) as file:
        file.Set_view(0, MPI.DOUBLE, MPI.DOUBLE.Create_resized(0, 16).Commit())
        file.Write_all(np.arange(20_000.0))
    assert_array_equal(np.fromfile(DATA).reshape(-1, 2), np.c_[np.arange(20_000), np.full(20_000, -1)])


def case_separate_opens_and_threads_lose_nothing_to_sieving():
    rows, turns = 2_000, 30
    with opened(by=MPI.COMM_SELF) as file:
        file.Set_view(8 * rank, MPI.DOUBLE, MPI.DOUBLE.Create_resized(0, 8 * size).Commit())

        def write(first):
            for turn in range(first, turns, 2):
                # Rank 0 does not sieve, but must not be written over by those that do.
                for part in np.split(np.arange(rows), 1 if rank else 50):
                    file.Write_at(turn * rows + part[0], (turn * rows + part) * size + float(rank))

        (thread := threading.Thread(target=write, args=[1])).start()
        write(0)
        thread.join()
    assert_array_equal(np.fromfile(DATA), np.arange(rows * turns * size))


def case_the_programs_own_lock_is_not_waited_for():
    with opened(np.ones(10 * size)) as file, DATA.open("r+b") as other:
        if rank == 0:
            fcntl.lockf(other, fcntl.LOCK_EX)
        file.Set_view(8 * rank, MPI.DOUBLE, columns(10))
        file.Write(np.full(10, float(rank)))
        file.Set_atomicity(True)
        with raises(MPI.ERR_FILE_IN_USE, "atomic mode"):
            file.Write_at_all(0, np.zeros(10))
    assert np.fromfile(DATA).tolist() == 10 * list(range(size))


def case_atomic_accesses_are_never_torn():
    with opened(np.zeros(40 * 4096)) as file:
        file.Set_view(0, MPI.DOUBLE, MPI.DOUBLE.Create_vector(40, 1, 4096).Commit())
        file.Set_atomicity(True)
        for turn in range(100):
            file.Write_at(0, np.full(40, turn + rank / size))
            file.Read_at(0, got := np.empty(40))
            assert len(set(got)) == 1


def case_the_individual_pointer_counts_etypes_of_the_view():
    with opened(np.arange(11, dtype="i4"), MPI.MODE_RDWR | MPI.MODE_APPEND) as file:
        assert file.Get_position() == file.Get_position_shared() == 44
        file.Set_view(4, MPI.INT, MPI.INT.Create_contiguous(2).Create_resized(0, 12).Commit())
        assert file.Get_position() == file.Get_position_shared() == 0
        file.Read_all(got := np.zeros(3, "i4"))
        assert (got.tolist(), file.Get_position()) == ([1, 2, 4], 3)
        file.Seek(-2, MPI.SEEK_END)
        assert count_of(file.Read, got, unit=MPI.INT) == 2
        assert (got.tolist(), file.Get_position()) == ([8, 10, 4], 7)
        with raises(MPI.ERR_ARG, "negative"):
            file.Seek(-8, MPI.SEEK_CUR)


def case_the_shared_pointer_gives_each_write_its_own_place():
    with opened() as file:
        file.Set_view(0, MPI.INT)
        file.Write_ordered(np.full(rank, rank, "i4"))
        for turn in range(50):
            file.Write_shared(np.array([rank, turn], "i4"))
        file.Write_ordered(np.full(1, -rank, "i4"))
        start = sum(range(size))
        assert file.Get_position_shared() == start + 101 * size
        file.Seek_shared(-size, MPI.SEEK_END)
        file.Read_ordered(got := np.zeros(1, "i4"))
        assert got == -rank
    content = np.fromfile(DATA, "i4")
    assert_array_equal(content[:start], np.arange(size).repeat(np.arange(size)))
    records = content[start:-size].reshape(-1, 2)
    assert_array_equal(records[records[:, 0] == rank, 1], np.arange(50))


def case_a_sequential_file_goes_on_where_it_was():
    with opened(mode=MPI.MODE_WRONLY | MPI.MODE_SEQUENTIAL) as file:
        file.Write_ordered(b"a")
        file.Set_view(MPI.DISPLACEMENT_CURRENT, MPI.SHORT)
        assert file.Get_view()[0] == size
        file.Write_ordered(np.array([rank], "i2"))
        with raises(MPI.ERR_UNSUPPORTED_OPERATION, "SEQUENTIAL"):
            file.Write_at(0, b"ab")
    assert DATA.read_bytes() == b"a" * size + np.arange(size, dtype="i2").tobytes()


def case_external32_has_its_own_sizes_in_views_too():
    with opened() as file:
        file.Set_view(4 * rank, MPI.LONG, MPI.LONG.Create_vector(3, 1, size).Commit(), "external32")
        assert file.Get_type_extent(MPI.LONG.Create_subarray([5], [2], [1])) == 20
        mine = -rank - size * np.arange(3)
        assert count_of(file.Write_all, mine, unit=MPI.LONG) == 3
        assert_array_equal(np.fromfile(DATA, ">i4"), -np.arange(3 * size))
        file.Read_at_all(0, got := np.zeros(3, "l"))
        assert_array_equal(got, mine)
    with opened(struct.pack(">ldl", -5, 0.5, 7)) as file:
        file.Set_view(0, datarep="external32")
        pair = MPI.Datatype.Create_struct([1, 1], [0, 8], [MPI.LONG, MPI.DOUBLE]).Commit()
        file.Read([got := np.zeros(2, "l,d"), pair], status := MPI.Status())
        assert (got.tolist(), status.Get_elements(pair)) == ([(-5, 0.5), (7, 0)], 3)


def case_sizes_permissions_and_deleting():
    mode = CREATE | MPI.MODE_EXCL | MPI.MODE_DELETE_ON_CLOSE
    file = MPI.File.Open(comm, "ufs:brief", mode, hints := MPI.Info.Create({"file_perm": "0600"}))
    assert (os.stat("brief").st_mode & 0o777, file.info["file_perm"]) == (0o600, hints["file_perm"])
    for change, asked, expected in [
        (file.Preallocate, 9, 9),
        (file.Preallocate, 2, 9),
        (file.Set_size, 2, 2),
    ]:
        change(asked)
        assert file.size == expected
    with raises(MPI.ERR_FILE_EXISTS, "cannot open brief"):
        MPI.File.Open(comm, "brief", mode)
    folder = os.getcwd()
    os.chdir("/")
    file.Close()
    os.chdir(folder)
    with raises(MPI.ERR_NO_SUCH_FILE, "cannot delete brief"):
        MPI.File.Delete("brief")


def case_an_open_fails_on_all_ranks():
    Path(f"own{rank}").touch()
    os.mkfifo(f"pipe{rank}")
    last = rank == size - 1
    for name, mode, *error in [
        ("absent" if last else "own0", MPI.MODE_RDONLY, MPI.ERR_NO_SUCH_FILE, "cannot open absent"),
        ("own0", 0 if last else CREATE, MPI.ERR_AMODE, "just one of"),
        (".", MPI.MODE_RDONLY, MPI.ERR_BAD_FILE, "directory"),
        ("pipe0", MPI.MODE_RDONLY, MPI.ERR_BAD_FILE, "pipe0"),
        ("x" * 5000, CREATE, MPI.ERR_BAD_FILE, "too long"),
        (f"own{rank}", CREATE, MPI.ERR_NOT_SAME, "the file that they name"),
        ("own0", MPI.MODE_RDONLY if last else CREATE, MPI.ERR_NOT_SAME, "the mode"),
    ][: None if size > 1 else -2]:
        with raises(*error):
            MPI.File.Open(comm, name, mode)


def case_one_ranks_bad_argument_fails_the_call_and_not_the_file():
    last, x = rank == size - 1, np.zeros(2, "i4")
    loose, overlapping = MPI.INT.Create_contiguous(2), MPI.INT.Create_resized(0, 0).Commit()
    with opened(b"12345678") as file:
        file.Set_view(0, MPI.INT)
        for call, *error in [
            (lambda: file.Write_at_all(-last, x), MPI.ERR_ARG, "negative"),
            (lambda: file.Write_at_all(last << 61, x), MPI.ERR_ARG, "2^62"),
            (lambda: file.Write_all(b"abcd"[last:]), MPI.ERR_IO, "whole number of etypes"),
            (lambda: file.Write_ordered([x, 1, loose if last else MPI.INT]), MPI.ERR_TYPE, "committed"),
            (
                lambda: file.Set_view(0, datarep="xdr" if last else "native"),
                MPI.ERR_UNSUPPORTED_DATAREP,
                "xdr",
            ),
            (lambda: file.Set_view(0, MPI.INT, MPI.SHORT if last else MPI.INT), MPI.ERR_ARG, "etypes of 4"),
            (lambda: file.Set_size(-last), MPI.ERR_ARG, "negative"),
            (lambda: file.Read_all_end(x), MPI.ERR_IO, "no MPI_File_read_all_begin"),
        ]:
            with raises(*error):
                call()
        assert file.Get_position() == file.Get_position_shared() == 0
        file.Set_view(0, MPI.INT, overlapping)
        with raises(MPI.ERR_TYPE, "overlaps"):
            file.Write_all(x)
    assert DATA.read_bytes() == b"12345678"
    with opened(mode=MPI.MODE_RDONLY) as file, raises(MPI.ERR_READ_ONLY, "RDONLY"):
        file.Write(x)
    with opened(mode=MPI.MODE_WRONLY) as file, raises(MPI.ERR_ACCESS, "WRONLY"):
        file.Read(x)


def case_a_full_disk_is_an_error_in_every_kind_of_write():
    file, x = MPI.File.Open(comm, "/dev/full", MPI.MODE_WRONLY), np.ones(20_000)
    for filetype in MPI.DOUBLE, columns(len(x)):
        file.Set_view(8 * rank, MPI.DOUBLE, filetype)
        for write in file.Write, file.Write_all, file.Write_ordered, file.Iwrite, file.Write_all_begin:
            with raises(MPI.ERR_NO_SPACE, "/dev/full"):
                write(x)
    with raises(MPI.ERR_NO_SPACE, "/dev/full"):
        file.Write_all(x[: rank == 0])
    file.Close()


def case_a_write_that_is_cut_short_is_an_error():
    limit, before = 1 << 42, resource.getrlimit(resource.RLIMIT_FSIZE)
    with opened() as file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
        with raises(MPI.ERR_IO, "too large"):
            file.Write_at_all(0 if rank else limit - 3, b"12345678")
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        file.Set_size(0)


def case_calls_that_differ_are_errors():
    if size == 1:
        return
    file = MPI.File.Open(comm, DATA, CREATE)
    with raises(MPI.ERR_NOT_SAME, "the size"):
        file.Set_size(rank)
    with raises(MPI.ERR_NOT_SAME, "MPI_File_write_all"):
        file.Close() if rank else file.Write_all(b"a")


def system_calls():
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["syscr"]) + int(counts["syscw"])


def count_system_calls():
    """Prints how many reads and writes it takes to move a column in each way."""
    x = np.arange(100_000.0) * size + rank
    with opened() as file:
        file.Set_view(8 * rank, MPI.DOUBLE, columns(len(x)))
        for call in file.Write_at_all, file.Write_at, file.Read_at_all, file.Read_at:
            before = system_calls()
            call(0, x)
            print(system_calls() - before)
    assert_array_equal(np.fromfile(DATA), np.arange(len(x) * size))


if __name__ == "__main__":
    for name, case in list(globals().items()):
        if name.startswith(sys.argv[1]):
            case()
            comm.Barrier()
            print(name)
