import os
import subprocess
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collrt._cli.launch.loop import Loop
from collrt._cli.launch.output import Lines
from collrt._cli.launch.sink import Sink


def replay(steps, tagged=False):
    """Feed (rank, bytes) steps to one sink; None for the bytes is a pause that shows unfinished lines."""
    with tempfile.TemporaryFile() as file:
        loop = Loop()
        sink = Sink(loop, file.fileno())
        streams = [Lines(loop, sink, b"[%d] " % rank if tagged else b"", False) for rank in range(3)]
        for rank, data in steps:
            streams[rank].flush() if data is None else streams[rank].feed(data)
        for stream in streams:
            stream.flush()
        file.seek(0)
        return file.read()


def steps_of(alphabet, ranks, pauses):
    data = st.lists(st.sampled_from(alphabet), max_size=6).map(b"".join)
    return st.lists(st.tuples(st.integers(0, ranks - 1), data | st.none() if pauses else data), max_size=20)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(steps_of([b"a", b"\xff", b"\0", b"\n"], 3, pauses=False))
def test_lines_stay_whole_however_writes_interleave(steps):
    lines = replay(steps, tagged=True).splitlines()
    for rank in range(3):
        written = b"".join(data for writer, data in steps if writer == rank)
        assert [line[4:] for line in lines if line.startswith(b"[%d] " % rank)] == written.splitlines()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(steps_of([b"a", b"\xff", b"\r", b"\n"], 1, pauses=True))
def test_one_writer_passes_byte_for_byte(steps):
    written = b"".join(data or b"" for _, data in steps)
    assert replay(steps) == written
    assert replay(steps, tagged=True).replace(b"[0] ", b"") == written


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(0, b"\r1%"), (0, None), (0, b"\r2%\n")], b"\r[0] 1%\r[0] 2%\n"),
        ([(0, b"\r1%"), (0, None), (1, b"x\n"), (0, b"\r2%\n")], b"\r[0] 1%\n[1] x\n\r[0] 2%\n"),
        ([(0, b"\r1%"), (0, None), (1, b"x\n"), (0, b"\ny\n")], b"\r[0] 1%\n[1] x\n[0] y\n"),
        ([(0, b"wait "), (0, None), (0, b"done\n")], b"[0] wait done\n"),
        ([(0, b"wait "), (0, None), (1, b"x\n"), (0, b"done\n")], b"[0] wait \n[1] x\n[0] wait done\n"),
        ([(0, b"a\r"), (0, None), (0, b"\nb\r\n")], b"[0] a\r\n[0] b\r\n"),
    ],
)
def test_bars_and_prompts(steps, expected):
    assert replay(steps, tagged=True) == expected


@pytest.mark.parametrize("merged", [False, True])
def test_long_lines_invalid_text_and_no_final_newline(launcher, merged):
    body = """
        for stream in sys.stdout.buffer, sys.stderr.buffer:
            for _ in range(3):
                for _ in range(40):
                    stream.write(bytes([0xF0 + rank]) * 10_000)
                stream.write(b"\\n")
        print("end", rank, end="")
    """
    result = launcher.run("-n 3", body, stderr=subprocess.STDOUT if merged else subprocess.PIPE)
    lines = result.stdout.splitlines() + (result.stderr or b"").splitlines()
    expected = [bytes([0xF0 + rank]) * 400_000 for rank in range(3)] * 6 + [b"end 0", b"end 1", b"end 2"]
    assert sorted(map(hash, lines)) == sorted(map(hash, expected))


def test_lines_and_bars_come_while_the_rank_runs_and_half_lines_wait(launcher):
    body = """
        print(["half", "line\\n", "\\r50%"][rank], end="")
        wait_until(lambda: os.path.exists("go"))
        if rank == 0:
            print(" and half")
    """
    process = launcher.start("-n 3", body)
    seen = b""
    while b"line\n" not in seen or b"\r50%" not in seen:
        seen += launcher.read_until(process.stdout.fileno(), b"", 2)
    (launcher.folder / "go").touch()
    assert b"half" not in seen
    assert "half and half" in launcher.finish(process).lines


def test_stdout_and_stderr_keep_their_order_in_one_destination(launcher):
    body = "for i in range(200): print(i, file=[sys.stdout, sys.stderr][i % 2])"
    assert launcher.run("-n 1", body, stderr=subprocess.STDOUT).lines == [str(i) for i in range(200)]


def test_tags_filter_and_logs(launcher):
    body = "print('out', rank); print('err', rank, end='', file=sys.stderr)"
    result = launcher.run("-n 3 --tag-output --show-ranks 0,2 --log-dir a/logs", body)
    assert sorted(result.lines) == ["[0] out 0", "[2] out 2"]
    assert sorted(result.errors) == ["[0] err 0", "[2] err 2"]
    logs = {path.name: path.read_text() for path in (launcher.folder / "a/logs").iterdir()}
    outs = {f"rank{rank}.out": f"out {rank}\n" for rank in range(3)}
    assert logs == outs | {f"rank{rank}.err": f"err {rank}" for rank in range(3)}


def test_a_reader_that_leaves_ends_the_job_quietly(launcher):
    process = launcher.start("-n 3 --no-python yes")
    assert process.stdout.read(2) == b"y\n"
    process.stdout.close()
    assert process.wait(20) == 141
    assert process.stderr.read() == b""


def test_a_stalled_reader_does_not_stall_the_time_limit(launcher):
    process = launcher.start("-n 2 --timeout 0.2 --no-python yes")
    assert process.wait(20) == 124


def test_a_slow_reader_loses_nothing(launcher):
    process = launcher.start("-n 2 --no-python seq 400000")
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    assert sorted(map(int, launcher.finish(process).lines)) == sorted([*range(1, 400001)] * 2)


def test_a_full_disk_is_reported_and_the_job_goes_on(launcher):
    with open("/dev/full", "wb") as full:
        result = launcher.run("-n 2 --no-python sh -c", None, "echo x; sleep 0.1; : > done$RANK", stdout=full)
    assert result.errors == ["collrt-launch: cannot write to stdout: No space left on device"]
    assert result.returncode == 125
    assert len(list(launcher.folder.glob("done*"))) == 2


def test_closed_standard_descriptors(launcher):
    result = launcher.run("-n 2", "print(sys.stdin.read())", preexec_fn=lambda: os.closerange(0, 3))
    assert result.returncode == 0


@pytest.mark.parametrize(("option", "reader"), [("", 0), ("--stdin 2", 2), ("--stdin none", None)])
def test_one_rank_reads_stdin(launcher, option, reader):
    result = launcher.run(f"-n 3 {option} --tag-output --no-python cat", input=b"hello\n")
    assert result.lines == ([] if reader is None else [f"[{reader}] hello"])
