import json
import random
import subprocess
import sys
from collections import defaultdict

import pytest

from collrt._cli.launch import trace


def call(begin, end, key, description="barrier", group="a1"):
    lines = [(begin, f"B\t{begin}\t{group}\t{key}\t{description}\n")]
    return lines + ([(end, f"E\t{end}\t{group}\t{key}\tok\n")] if end else [])


def merge(folder, files, ends=()):
    (folder / "logs").mkdir()
    for name, lines in files.items():
        (folder / "logs" / name).write_text("".join(line for _, line in sorted(lines)))
    trace.write(str(folder / "out.json"), [(str(folder / "logs"), list(ends))])
    return read_slices(folder / "out.json")


def read_slices(path):
    """Each rank's slices, after checking that they nest on every track."""
    events = json.loads(path.read_text())["traceEvents"]
    ranks = {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"}
    slices, stacks = defaultdict(list), defaultdict(list)
    for event in sorted((each for each in events if each["ph"] == "X"), key=lambda e: (e["ts"], -e["dur"])):
        start, stack = round(event["ts"] * 1000), stacks[event["tid"]]
        end = start + round(event["dur"] * 1000)
        while stack and stack[-1] <= start:
            stack.pop()
        assert not stack or (end <= stack[-1] and event["cat"] == "wait")
        stack.append(end)
        slices[int(ranks[event["pid"]].removeprefix("rank "))].append(event)
    return slices


def outline(slices):
    return [(each["name"], each["ts"], each["dur"]) for each in slices]


def test_the_late_rank_is_named(tmp_path):
    text = 'all_reduce float32 (4, 5) "sum" \\ é'
    starts = [1000, 9500, 3000]
    slices = merge(tmp_path, {f"{rank}.x": call(start, 10_000, 7, text) for rank, start in enumerate(starts)})
    assert outline(slices[0]) == [("all_reduce", 0, 9), ("waiting for rank 1", 0, 8.5)]
    assert outline(slices[1]) == [("all_reduce", 8.5, 0.5)]
    assert outline(slices[2]) == [("all_reduce", 2, 7), ("waiting for rank 1", 2, 6.5)]
    expected = {"call": text, "group": "a1", "status": "ok", "number": 7, "last_rank": 1, "late_us": 8.5}
    assert [slices[rank][0]["args"] for rank in range(3)] == [expected] * 3


def test_overlapping_calls_in_several_files_and_groups(tmp_path):
    rng = random.Random(0)
    files, starts = defaultdict(list), defaultdict(dict)
    for rank in range(3):
        for group in "a1", "b2":
            for number in range(2**40, 2**40 + 150):
                start = starts[group, number][rank] = (
                    (number - 2**40 + 1) * 3000 + rng.randrange(999) * 3 + rank
                )
                files[f"{rank}.{group}"] += call(start, start + rng.randrange(1, 20_000), number, group=group)
        for number in range(50):
            files[f"{rank}.p"] += call(number * 900 + 1, number * 900 + 5000, f"p{number}", "send int8")
    for slices in merge(tmp_path, files).values():
        collectives = [each["args"] for each in slices if each["cat"] == "collective"]
        assert (len(collectives), sum(each["name"] == "send" for each in slices)) == (300, 50)
        for args in collectives:
            times = starts[args["group"], args["number"]]
            assert args["last_rank"] == max(times, key=times.get)
            assert round(args["late_us"] * 1000) == max(times.values()) - min(times.values())


def test_a_killed_rank_leaves_open_calls_and_a_cut_line(tmp_path):
    cut = [(2500, "junk\nB\tx\ta1\t1\tbarrier\nE\t2500\ta1\t99\tok\n"), (4000, "B\t4000\ta1\t1\tbarr")]
    files = {"0.x": call(1000, 2000, 0) + call(3000, None, 1), "1.x": call(1000, 2000, 0) + cut, "notes": []}
    slices = merge(tmp_path, files, ends=[9000, 4000])
    assert outline(slices[0]) == [("barrier", 0, 1), ("barrier", 2, 6), ("rank 1 never arrived", 2, 6)]
    assert slices[0][1]["args"].items() >= {"status": "unfinished", "never_arrived": [1]}.items()
    assert outline(slices[1]) == [("barrier", 0, 1)]


def test_call_numbers_that_start_over_are_other_calls(tmp_path):
    files = {
        "0.x": call(1000, 3000, 0) + call(8000, 9000, 0),
        "1.x": call(2000, 3000, 0) + call(5000, 9000, 0),
    }
    calls = [each["args"] for each in merge(tmp_path, files)[0] if each["cat"] == "collective"]
    assert [(args["last_rank"], args["late_us"]) for args in calls] == [(1, 1), (0, 3)]


def test_an_interrupted_merge_leaves_valid_json(tmp_path):
    (tmp_path / "0.x").write_text(call(1, 2, 0)[0][1])
    with pytest.raises(InterruptedError):
        trace.write(str(tmp_path / "out.json"), [(str(tmp_path), [])], lambda: True)
    assert json.loads((tmp_path / "out.json").read_text())["traceEvents"] == []


@pytest.mark.slow
def test_memory_stays_small_for_many_calls(tmp_path):
    for rank in range(2):
        with open(tmp_path / f"{rank}.x", "w") as file:
            for number in range(100_000):
                file.writelines(line for _, line in call(number * 10 + rank, number * 10 + 5, number))
    program = f"""
from collrt._cli.launch import trace
def peak_kib():
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
before = peak_kib()
trace.write("/dev/null", [({str(tmp_path)!r}, [])])
print(peak_kib() - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 10_000  # the JSON is 70 MB


def test_a_failed_and_restarted_job_is_traced(launcher):
    body = """
        with open(os.path.join(os.environ["COLLRT_TRACE"], f"{rank}.log"), "x") as log:
            if rank == 1:
                wait_until(lambda: recorded_status(0) == 0)
            log.write(f"B\\t{time.monotonic_ns()}\\tff\\t0\\tbarrier\\n")
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
    """
    (scratch := launcher.folder / "scratch").mkdir()
    result = launcher.run("-n 2 --max-restarts 1 --trace out.json", body, env={"TMPDIR": str(scratch)})
    assert result.returncode == 137
    for rank in 0, 1:
        slices = read_slices(launcher.folder / "out.json")[rank]
        assert [(each["args"]["last_rank"], each["args"]["status"]) for each in slices] == [
            (1, "unfinished")
        ] * 2
    assert not list(scratch.iterdir())


def test_jobs_inside_a_rank_stay_out_of_its_trace(launcher):
    body = """
        import collrt, numpy
        collrt.init()
        collrt.barrier()
        for run in collrt.simulate, collrt.spawn:
            run(lambda: collrt.all_reduce(numpy.ones(3)), 2)
    """
    assert launcher.run("-n 2 --trace out.json", body).returncode == 0
    slices = read_slices(launcher.folder / "out.json")
    calls = {rank: [each["name"] for each in slices[rank] if each["cat"] == "collective"] for rank in slices}
    assert calls == {0: ["barrier"], 1: ["barrier"]}
