"""The `collrt` mark, as another project's pytest meets it."""

import importlib.metadata
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

PROJECT = """
import os, signal, sys, unittest
import pytest
import collrt

class Odd(Exception):
    def __init__(self, left, right):
        super().__init__(f"{left} against {right}")

@pytest.fixture
def base():
    return 10

@pytest.mark.collrt(ranks=[2, 3])
@pytest.mark.parametrize("step", [1, 5])
def test_passes(base, step, tmp_path):
    (tmp_path / str(collrt.get_rank())).write_text(str(os.getpid()))
    size = collrt.get_world_size()
    assert collrt.all_gather_object(base + step * collrt.get_rank()) == [10 + step * r for r in range(size)]
    assert len({path.read_text() for path in tmp_path.iterdir()}) == size

@pytest.mark.collrt(3, runner="RUNNER")
class TestEach:
    def test_asserts(self):
        mine = [1, collrt.get_rank() // 2]
        print("printed by", collrt.get_rank(), flush=True)
        assert mine == [1, 0]
        collrt.barrier()

    def test_raises(self):
        if collrt.get_rank() == 1:
            raise Odd("this", "that")
        collrt.barrier()

    def test_misses_an_error(self):
        if collrt.get_rank() == 1:
            with pytest.raises(KeyError):
                pass
        collrt.barrier()

    def test_exits(self):
        sys.exit(0)

    def test_one_skips(self):
        if collrt.get_rank() == 1:
            pytest.skip("not today")
        collrt.barrier()

    def test_skip_hides_nothing(self):
        if collrt.get_rank() == 0:
            pytest.skip("not today")
        with pytest.raises(collrt.PeerLostError):
            collrt.barrier()
        assert collrt.get_rank() == 1

    def test_leaves_early(self):
        if collrt.get_rank():
            collrt.barrier()

    def test_xfails(self):
        pytest.xfail("known")

    @pytest.mark.xfail(raises=Odd, strict=True)
    def test_expected(self):
        raise Odd(1, 2)

    async def test_awaits(self):
        await collrt.barrier(async_op=True)
        assert collrt.get_rank() != 2

@pytest.mark.collrt(2)
def test_crashes():
    if collrt.get_rank():
        os.kill(os.getpid(), signal.SIGKILL)
    collrt.barrier()

@pytest.mark.collrt(2, timeout=0.1)
def test_hangs():
    collrt.recv(bytearray(1), 1 - collrt.get_rank())

@pytest.mark.parametrize("size", [pytest.param(3, marks=pytest.mark.collrt(3))])
def test_marked_case(size):
    assert collrt.get_world_size() == size

@pytest.mark.collrt([1, 2])
class Classic(unittest.TestCase):
    def test_method(self):
        self.assertEqual(collrt.get_rank(), 0)

    def test_subtest(self):
        for case in range(3):
            with self.subTest(case=case):
                if case == 0:
                    self.skipTest("only this one")
                self.assertLess(case * collrt.get_rank(), 2)

@pytest.mark.collrt(2, runner="RUNNER")
def test_subtests_fixture(request):
    if not hasattr(pytest, "Subtests"):
        pytest.fail("in the subtest second")
    with request.getfixturevalue("subtests").test("second"):
        assert collrt.get_rank() == 0

def test_unmarked():
    assert not collrt.is_initialized()
"""


def run_pytest(folder, source, by_class=False):
    (folder / "test_it.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-p", "collrt._plugins.pytest", "--strict-markers"]
    done = subprocess.run(
        [*command, "--junitxml=report.xml", "-o", "junit_logging=all"],
        cwd=folder,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1, 2), done.stdout + done.stderr
    reports = {}
    for case in ElementTree.parse(folder / "report.xml").iter("testcase"):
        ending = next((child for child in case if not child.tag.startswith("system")), None)
        kind = "passed" if ending is None else ending.get("type") or ending.tag
        reports[case.get("classname") * by_class + case.get("name")] = kind, "".join(case.itertext())
    return reports


@pytest.fixture(scope="module", params=["spawn", "simulate"])
def reports(request, tmp_path_factory):
    return run_pytest(tmp_path_factory.mktemp("project"), PROJECT.replace("RUNNER", request.param))


def test_each_count_and_parameter_is_a_test_of_its_own(reports):
    passed = {name for name, (kind, _) in reports.items() if kind == "passed"}
    multiplied = {f"test_passes[{step}-ranks={size}]" for step in (1, 5) for size in (2, 3)}
    swapped = {f"test_passes[ranks={size}-{step}]" for step in (1, 5) for size in (2, 3)}
    assert passed - {"test_unmarked", "test_marked_case[3]"} in (multiplied, swapped)
    assert len(passed) == 6


@pytest.mark.parametrize(
    ("name", "kind", "patterns"),
    [
        ("asserts", "failure", [r"> +assert mine == \[1, 0\]", r"\[1, 1\] == ", "rank 2 of 3", "printed by"]),
        ("raises", "failure", ["Odd: this against that", "rank 1 of 3"]),
        ("misses_an_error", "failure", ["DID NOT RAISE", r"> +with pytest.raises", "rank 1 of 3"]),
        ("exits", "failure", [r"sys.exit\(0\)"]),
        ("one_skips", "pytest.skip", [r"test_it.py:\d+: not today"]),
        ("skip_hides_nothing", "failure", ["assert 2 == 1"]),
        ("leaves_early", "failure", ["PeerLostError.*rank 0"]),
        ("xfails", "pytest.xfail", []),
        ("expected", "pytest.xfail", []),
        ("awaits", "failure", ["assert 2 != 2"]),
        ("crashes", "failure", ["rank 1.*SIGKILL"]),
        ("hangs", "failure", ["timed out"]),
        ("subtest", "failure", ["2 not less than 2", "case=2", "rank 1 of 2"]),
        ("subtests_fixture", "failure", ["in the subtest second"]),
        ("method", "failure", ["1 != 0", "rank 1 of 2"]),
    ],
)
def test_the_report_is_that_of_the_rank_at_fault(reports, name, kind, patterns):
    ((actual_kind, text),) = [
        report for key, report in reports.items() if key.split("[")[0] == f"test_{name}"
    ]
    assert actual_kind == kind, text
    for pattern in patterns:
        assert re.search(pattern, text), text
    if name in ("asserts", "raises", "misses_an_error"):
        assert "PeerLostError" not in text


FIXTURES = """
import pytest
import collrt

@pytest.fixture
def note(tmp_path):
    def write(text):
        with open(tmp_path / "notes", "a") as file:
            print(text, file=file)
    write("once")
    yield write
    notes = sorted((tmp_path / "notes").read_text().split())
    assert notes == ["finalizer"] * 3 + ["once"] + ["teardown"] * 3

@pytest.fixture
def world(note, request):
    world = collrt.init()
    request.addfinalizer(lambda: note("finalizer"))
    yield world
    collrt.barrier()
    note("teardown")

@pytest.fixture(params=[10])
def scaled(world, request):
    return request.param * world.rank

@pytest.fixture
def pair():
    return collrt.new_group([0, 2])

@pytest.fixture(scope="module")
def shared_world():
    return collrt.init()

@pytest.fixture(scope="module")
def size(shared_world):
    return shared_world.size

class Cases:
    @pytest.fixture(autouse=True)
    def remember(self):
        self.size = collrt.get_world_size()

    def test_function_scope(self, world, scaled, pair):
        assert (world.size, self.size, pair.ranks) == (3, 3, (0, 2))
        assert collrt.all_gather_object(scaled) == [0, 10, 20]

    def test_wider_scope(self, shared_world, size, request):
        assert request.getfixturevalue("pair").ranks == (0, 2)
        assert shared_world is collrt.init() and size == 3

@pytest.mark.collrt(3)
class TestProcesses(Cases):
    pass

def test_unmarked(size):
    assert size == 1

@pytest.mark.collrt(3, runner="simulate")
class TestThreadsOfAProcessThatHasJoined(Cases):
    pass
"""


def test_fixtures_get_the_tests_world_and_the_others_run_once(tmp_path):
    reports = run_pytest(tmp_path, FIXTURES, by_class=True)
    assert [kind for kind, _ in reports.values()] == ["passed"] * 5, reports


ASKED_FOR_BY_NAME = """
import time
import pytest
import collrt

@pytest.fixture(scope="SCOPE")
def slow():
    time.sleep(0.02)  # so that the other ranks ask meanwhile
    return 10

@pytest.fixture(scope="SCOPE")
def own(slow):
    collrt.barrier(collrt.init())
    return slow * collrt.get_rank()

@pytest.fixture(scope="SCOPE")
def more(own):
    return own + 1

@pytest.mark.collrt([3, 2], runner="RUNNER")
def test_marked(request):
    rank = collrt.get_rank()
    values = [request.getfixturevalue(name) for name in ("slow", "more", "own")]
    assert values == [10, 10 * rank + 1, 10 * rank]

def test_unmarked(more):
    assert more == 1
"""


@pytest.mark.parametrize(
    ("runner", "scope"), [("spawn", "module"), ("simulate", "function"), ("simulate", "module")]
)
def test_each_rank_gets_its_own_value_of_a_fixture_that_it_asks_for_by_name(tmp_path, runner, scope):
    reports = run_pytest(tmp_path, ASKED_FOR_BY_NAME.replace("RUNNER", runner).replace("SCOPE", scope))
    assert [kind for kind, _ in reports.values()] == ["passed"] * 3, reports


def test_a_project_without_the_mark_loads_nothing(tmp_path):
    source = """
import sys
def test_it():
    loaded = {name for name in sys.modules if name.startswith(("collrt", "numpy", "multiprocess.", "dill"))}
    plugin = "collrt._plugins.pytest"
    assert loaded == {"collrt", "collrt._plugins", plugin, f"{plugin}_fixtures"}
"""
    assert run_pytest(tmp_path, source)["test_it"][0] == "passed"


def test_a_bad_mark_is_named(tmp_path):
    marks = {"ranks=[]": "ranks must be", "0": "ranks must be", "runner='mpi'": "runner must", "n=2": "'n'"}
    source = "import pytest\n" + "".join(
        f"class Test{index}:\n    @pytest.mark.collrt({mark})\n    def test_it(self): pass\n"
        for index, mark in enumerate(marks)
    )
    reports = run_pytest(tmp_path, source)
    for (kind, text), message in zip(reports.values(), marks.values(), strict=True):
        assert kind == "error" and "the collrt mark of test_it" in text and message in text


def test_pytest_finds_the_plugin_by_itself():
    (entry,) = importlib.metadata.entry_points(group="pytest11", name="collrt")
    assert entry.value == "collrt._plugins.pytest"
