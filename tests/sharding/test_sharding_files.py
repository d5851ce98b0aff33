"""Saving and loading."""

import errno
import functools
import os
import resource
import stat
import subprocess
import sys
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sharding.sharding_cases import (
    COLUMNS,
    ROWS,
    check,
    distinct,
    on_ranks,
    quick,
    same,
    shapes,
    sharding_pairs,
)

import collrt
from collrt.sharding import ShardedArray, Sharding, _npy, _storage

OLD = distinct((2, 3))


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "a.npy", OLD)
    return tmp_path / "a.npy"


@pytest.fixture
def system(monkeypatch):
    """A copy of `os` that only the file code sees, for a test to tamper with."""
    copy = types.SimpleNamespace(**vars(os))
    for module in (_npy, _storage):
        monkeypatch.setattr(module, "os", copy)
    return copy


def assert_only_the_old_file(path):
    same(np.load(path), OLD)
    assert os.listdir(path.parent) == [path.name]


@quick(25)
@given(data=st.data(), shape=shapes())
def test_any_sharding_loads_what_any_other_saved(path, data, shape):
    writer, _ = data.draw(sharding_pairs(len(shape), 0, ("sum", None)))
    reader, _ = data.draw(sharding_pairs(len(shape), 0, ("sum", None)))
    x = distinct(shape, np.int32)
    on_ranks(len(writer.ranks))(lambda rank: ShardedArray.distribute(x, writer).save(path))
    same(np.load(path), x)
    if data.draw(st.booleans()):
        np.save(path, x.copy("F"))
    on_ranks(len(reader.ranks))(lambda rank: check(ShardedArray.load(path, reader), x))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
def test_numpys_files_load(path, version, order):
    for dtype in ("<f8", ">i2", "M8[D]", [("é", ">u2"), ("b", "S3")]):
        x = distinct((4, 5, 2)).astype(dtype, order=order)
        with open(path, "wb") as file:
            np.lib.format.write_array(file, x, version)
        on_ranks(3)(lambda rank, x=x: check(ShardedArray.load(path, COLUMNS), x))


@pytest.mark.parametrize(("names", "version"), [(["é"], 1), ([f"f{i}" for i in range(5000)], 2), (["π"], 3)])
def test_the_header_takes_the_oldest_version_that_fits(path, names, version):
    x = distinct((4,)).astype([(name, "u1") for name in names])
    on_ranks(3)(lambda rank: ShardedArray.distribute(x, ROWS, src=None).save(path))
    assert path.read_bytes()[6] == version
    assert np.load(path, max_header_size=1 << 20).tobytes() == x.tobytes()
    loaded = on_ranks(3)(lambda rank: ShardedArray.load(path, ROWS).full())
    assert [(each.dtype, each.tobytes()) for each in loaded] == [(x.dtype, x.tobytes())] * 3


def test_field_names_taken_from_an_array_are_saved_readably(path):
    outer, inner = np.array(["a", "b"])
    x = distinct((4,)).astype([(outer, [(inner, "f4", (2,))])])
    on_ranks(3)(lambda rank: ShardedArray.distribute(x, ROWS).save(path))
    same(np.load(path), x)


@pytest.mark.parametrize(
    "dtype", [[((range(2), "a"), "u1")], {"names": ["a", "b"], "formats": ["u1"] * 2, "offsets": [1, 0]}]
)
def test_a_dtype_that_could_not_be_read_back_keeps_the_old_file(path, dtype):
    @on_ranks(3)
    def _(rank):
        with pytest.raises(TypeError, match="cannot describe dtype"):
            ShardedArray.distribute(np.zeros(4, dtype), ROWS, src=None).save(path)

    assert_only_the_old_file(path)


@pytest.mark.parametrize("shape", [(30, 30), (3000, 3), (2, 1500, 3)])
def test_each_rank_touches_its_share_in_few_calls(path, system, shape):
    x = distinct(shape)
    sharding = Sharding.from_spec(ROWS.mesh, (None,) * (len(shape) - 1) + ("x",))
    log = []

    def counted(real, *args):
        count = real(*args)
        log.append((collrt.get_rank(), count))
        return count

    for name in ("pwrite", "preadv"):
        setattr(system, name, functools.partial(counted, getattr(os, name)))

    @on_ranks(3)
    def _(rank):
        ShardedArray.distribute(x, sharding).save(path)
        check(ShardedArray.load(path, sharding), x)
        counts = [count for who, count in list(log) if who == rank]
        assert len(counts) < 70 and sum(counts) == 2 * x.nbytes // 3 + (128 if rank == 0 else 0)

    same(np.load(path), x)


def test_short_reads_and_writes_are_continued(path, system):
    system.pwrite = lambda fd, data, offset: os.pwrite(fd, data[:7], offset)
    system.preadv = lambda fd, buffers, offset: os.preadv(fd, [buffers[0][:5]], offset)
    x = distinct((4, 5))

    @on_ranks(3)
    def _(rank):
        ShardedArray.distribute(x, ROWS).save(path)
        check(ShardedArray.load(path, COLUMNS), x)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-1], "truncated: it has 175 bytes and needs 176"),
        (lambda data: data[:40], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: b"PK" + data, "not a .npy file"),
        (lambda data: data[:6] + b"\x09" + data[7:], "version 9.0"),
        (lambda data: data.replace(b"shape", b"shade"), "damaged header"),
        (lambda data: data.replace(b"(2, 3)", b"(2,-3)"), "damaged header"),
        (lambda data: data.replace(b"{", b"("), "damaged header"),
        (lambda data: data.replace(b"i8'", b"O' "), "Python objects"),
    ],
)
def test_a_bad_file_raises_on_every_rank(path, spoil, message):
    path.write_bytes(spoil(path.read_bytes()))

    @on_ranks(3)
    def _(rank):
        with pytest.raises(ValueError, match=message):
            ShardedArray.load(path, ROWS)


def write_with_header(path, text, data=b""):
    path.write_bytes(b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + data)


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
@pytest.mark.parametrize(
    "text",
    [
        "{'descr': '<i8', 'fortran_order': False, 'shape': (2L, 3L), }\n",
        "{u'descr': [(u'a', '<i8', (1L,))], 'fortran_order': True, 'shape': (2L, 3L)}",
        '{"shape": (0x2, 3),\n "descr": "int64", "fortran_order": False}  # a comment',
        "{'descr': ('<i8', (1,)), 'fortran_order': False, 'shape': (2, 3)}",
        "{'descr': '|V0', 'fortran_order': False, 'shape': (2, 3)}",
    ],
)
def test_headers_of_other_writers_load_as_in_numpy(path, text):
    write_with_header(path, text, OLD.tobytes() + b"more")
    expected = np.load(path)
    for loaded in on_ranks(3)(lambda rank: ShardedArray.load(path, COLUMNS).full()):
        assert (loaded.shape, loaded.dtype, loaded.tobytes()) == (
            expected.shape,
            expected.dtype,
            expected.tobytes(),
        )


@pytest.mark.parametrize(
    ("descr", "shape", "message"),
    [
        ("|V0", (1 << 40, 4), "elements of zero bytes"),
        ("<U0", (1 << 40, 4), "elements of zero bytes"),
        ([], (1 << 40, 4), "elements of zero bytes"),
        ("<f8", (1 << 40, 4), "truncated"),
        ("<f8", (1 << 70, 0), "impossible shape"),
        ("<f8", (1,) * 99 + (0,), "impossible shape"),
        ([("a", "<f8", (1 << 40,))], (2, 0), "damaged header"),
    ],
)
def test_an_absurd_header_is_refused(path, descr, shape, message):
    write_with_header(path, repr({"descr": descr, "fortran_order": False, "shape": shape}))

    @on_ranks(3)
    def _(rank):
        with pytest.raises(ValueError, match=message):
            ShardedArray.load(path, COLUMNS)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.6.0", reason="NumPy has no such dtype")
def test_elements_too_large_to_load_are_not_saved(path):
    @on_ranks(3)
    def _(rank):
        array = ShardedArray.from_local(np.empty((2, 0), f"V{1 << 31}"), COLUMNS)
        with pytest.raises(ValueError, match="each element has 2147483648 bytes"):
            array.save(path)

    assert_only_the_old_file(path)


@pytest.mark.parametrize(("call", "culprit"), [("ftruncate", 0), ("pwrite", 1), ("fsync", 2), ("replace", 0)])
def test_a_failure_on_one_rank_raises_on_all_and_keeps_the_old_file(path, system, call, culprit):
    real = getattr(os, call)

    def failing(*args):
        if collrt.get_rank() == culprit:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*args)

    setattr(system, call, failing)

    @on_ranks(3)
    def _(rank):
        with pytest.raises(OSError, match=r"a\.npy") as caught:
            ShardedArray.distribute(distinct((6, 2)), ROWS).save(path)
        assert caught.value.errno == errno.ENOSPC
        assert rank == culprit or f"on rank {culprit}" in str(caught.value)
        assert_only_the_old_file(path)


def save_beyond_a_size_limit(path):
    a = ShardedArray.distribute(distinct((300, 100)), ROWS)
    a.save(path.with_name("first.npy"))
    if collrt.get_rank() == 2:
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    with pytest.raises(OSError) as caught:
        a.save(path)
    return caught.value.errno


def test_a_write_that_the_kernel_refuses_in_one_process(path):
    assert collrt.spawn(save_beyond_a_size_limit, 3, (path,)) == [errno.EFBIG] * 3
    same(np.load(path.with_name("first.npy")), distinct((300, 100)))
    path.with_name("first.npy").unlink()
    assert_only_the_old_file(path)


FULL_DISK = """
import errno, os, sys, numpy as np, collrt, pytest
from collrt.sharding import Mesh, Shard, ShardedArray, Sharding
path = sys.argv[1] + "/a.npy"
np.save(path, [1, 2])
def save():
    with pytest.raises(OSError) as caught:
        ShardedArray.from_local(np.ones(20_000), Sharding(Mesh(3), [Shard(0)])).save(path)
    return caught.value.errno
assert collrt.simulate(save, 3) == [errno.ENOSPC] * 3
assert np.load(path).tolist() == [1, 2] and os.listdir(sys.argv[1]) == ["a.npy"]
"""


@pytest.mark.slow
def test_a_really_full_disk(tmp_path):
    script = 'mount -t tmpfs -o size=256k none "$1" && exec "$2" -c "$3" "$1"'
    subprocess.run(
        ["unshare", "-Urm", "sh", "-c", script, "sh", tmp_path, sys.executable, FULL_DISK], check=True
    )


def test_bad_paths_raise_on_every_rank(path, tmp_path_factory):
    pipe = tmp_path_factory.mktemp("other") / "pipe"
    os.mkfifo(pipe)

    @on_ranks(3)
    def _(rank):
        a = ShardedArray.distribute(distinct((6, 2)), ROWS)
        for bad, error, message in [
            (path.parent / "missing" / "a.npy", FileNotFoundError, r"missing/a\.npy"),
            (path.parent, IsADirectoryError, "directory"),
            (pipe, ValueError, "not a regular file"),
            (None if rank == 1 else path, TypeError, "NoneType"),
        ]:
            with pytest.raises(error, match=message):
                a.save(bad)
            with pytest.raises(error, match=message):
                ShardedArray.load(bad, ROWS)
        with pytest.raises(ValueError, match="differ in the path"):
            a.save(path.with_name(f"{rank}.npy"))

    assert_only_the_old_file(path)


def test_a_save_keeps_links_permissions_and_open_readers(path):
    link = path.with_name("link")
    link.symlink_to(path)
    path.chmod(0o660)
    reader = np.load(path, mmap_mode="r")
    on_ranks(3)(lambda rank: ShardedArray.distribute(-OLD, ROWS).save(link))
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o660
    same(np.load(path), -OLD)
    same(np.array(reader), OLD)
