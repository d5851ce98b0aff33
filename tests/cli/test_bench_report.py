import json
import os
import subprocess
import sys

import pytest

from collrt._cli.bench import algorithms, options


@pytest.mark.slow
def test_the_report_has_the_topology_and_a_time_for_every_algorithm(tmp_path):
    path = tmp_path / "report.json"
    arguments = ["--report", path, "-n", "2", "--sizes", "64,64K", "--batch-seconds", "0.00001", "-q"]
    subprocess.run([sys.executable, "-m", "collrt._cli.bench", *arguments], check=True)
    report = json.loads(path.read_text())
    assert report["topology"]["allowed_cpus"] == sorted(os.sched_getaffinity(0))
    assert {case["op"] for case in report["cases"]} == {
        "barrier",
        "broadcast",
        "all_reduce",
        "reduce_scatter",
    }
    for case in report["cases"]:
        assert list(case["microseconds"]) == ["auto", *algorithms.FORCED]
        assert case["microseconds"][case["fastest"]] == min(case["microseconds"].values())


def test_each_contender_forces_its_algorithm_and_binds_where_there_are_cores(monkeypatch, tmp_path):
    monkeypatch.setattr(algorithms, "usable", lambda: 12)
    assert options.parse(["--report", str(tmp_path / "report.json")]).ranks == [2, 4, 8, 12]
    _, forced = algorithms.contenders(False, False)
    for contender, name in zip(forced, algorithms.FORCED, strict=True):
        command, environment = contender.launch(12, ["x.py"])
        assert environment["COLLRT_ALGORITHM"] == name and command[-3:] == ["--bind", "core", "x.py"]
        assert "--bind" not in contender.launch(13, ["x.py"])[0]
    with pytest.raises(SystemExit):
        options.parse(["--report", str(tmp_path / "report.json"), "--against", "gloo"])
