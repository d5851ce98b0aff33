import os
import sys

import pytest

from collrt import _native
from collrt._cli.launch.errors import LaunchError
from collrt._cli.launch.options import HELP, parse


def test_everything_after_the_script_reaches_it(launcher):
    args = ["-n", "5", "--r=16", "--help", "--", "x", "", "a b", "\udcff"]
    result = launcher.run("-n 2", "print(ascii(sys.argv[1:]))", *args)
    assert (result.returncode, result.lines, result.stderr) == (0, [ascii(args)] * 2, b"")


def test_a_module_and_a_program_run(launcher):
    (launcher.folder / "tool.py").write_text("import sys; print(__name__, sys.argv[1:], sys.executable)")
    assert launcher.run("-n 1 -m tool -m -h").lines == [f"__main__ ['-m', '-h'] {sys.executable}"]
    assert sorted(launcher.run("-n 3 --no-python printenv RANK").lines) == ["0", "1", "2"]


def test_the_package_is_the_command_too(launcher):
    launcher.command = (sys.executable, "-m", "collrt")
    assert launcher.run("-np 2 --gloo --no-python printenv COLLRT_AS_GLOO").lines == ["1", "1"]


def test_spellings():
    assert parse(["-np=2", "--preload", "a, b.c", "--preload=d", "-c", ""]).preload == "a,b.c,d"
    options = parse(["-n4", "--timeout=2m", "--show-ranks", "0,2-3", "--stdin", "none", "--", __file__, "-n"])
    assert (options.size, options.timeout, options.show_ranks, options.stdin) == (4, 120, {0, 2, 3}, None)
    assert options.programs[3].command == [sys.executable, __file__, "-n"]
    assert 1 <= parse(["--nproc", "auto", "-c", "pass"]).size <= len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "number of ranks"),
        ("s.py -n 2", 2, "before the program"),
        ("-n 2", 2, "nothing to run"),
        ("-n", 2, "-n needs a number"),
        ("-n 0 -m x", 2, "not '0'"),
        ("-n -1 -m x", 2, "not '-1'"),
        ("-n 2.5 -m x", 2, "not '2.5'"),
        (f"-n {_native.MAX_RANKS + 1} -m x", 2, f"from 1 to {_native.MAX_RANKS},"),
        ("-n 2 -m", 2, "-m needs a module"),
        ("-n 2 --no-python -m x", 2, "exclude each other"),
        ("-n 2 --timeout nan -m x", 2, "--timeout needs"),
        ("-n 2 --timeout 0 -m x", 2, "above zero"),
        ("-n 2 --grace-period -1 -m x", 2, "--grace-period needs"),
        ("-n 2 --max-restarts x -m x", 2, "whole number"),
        ("-n 2 --stdin 2 -m x", 2, "the last rank is 1"),
        ("-n 2 --show-ranks 0-2 -m x", 2, "the last rank is 1"),
        ("-n 2 --show-ranks 1-0 -m x", 2, "--show-ranks needs"),
        ("-n 2 --bind socket -m x", 2, '"core", "numa"'),
        ("-n 2 --trace -m x", 2, "needs a file name"),
        ("-n 2 --trace train.py config.py", 2, "not 'train.py'"),
        ("-n 2 --tag-output=no -m x", 2, "takes no value"),
        ("--nproc-per-node 2 -m x", 2, "did you mean --nproc?"),
        ("-n 2 --tolerate 2 -m x", 2, "leaves none of the 2 ranks"),
        ("-n 2 --preload train.py", 2, "--preload needs module names"),
        ("-n 2 --preload a,,b -m x", 2, "--preload needs module names"),
        ("-n 2 --preload numpy --no-python true", 2, "exclude each other"),
        ("-n 2 missing.py", 2, "cannot find the script 'missing.py'"),
        ("-n 2 printenv", 2, "use --no-python printenv"),
        ("-n 2 --no-python no-such-program", 127, "cannot find the program"),
        ("-n 2 --no-python /etc/passwd", 126, "not executable"),
    ],
)
def test_bad_command_lines_name_the_cause(line, status, message):
    with pytest.raises(LaunchError) as caught:
        parse(line.split())
    assert message in str(caught.value)
    assert caught.value.status == status


def test_help_and_misuse_from_outside(launcher):
    assert launcher.run("--help").stdout.decode() == HELP + "\n"
    result = launcher.run("-n 2 missing.py")
    assert (result.returncode, result.errors) == (2, ["collrt-launch: cannot find the script 'missing.py'"])


def test_help_for_a_reader_that_has_left(launcher):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as output:
        assert launcher.run("--help", stdout=output).stderr == b""


@pytest.mark.parametrize("option", ["--log-dir", "--trace"])
def test_an_unwritable_destination_is_refused_before_any_rank_starts(launcher, option):
    result = launcher.run(f"-n 2 {option} /dev/null/x --no-python echo started")
    assert (result.returncode, result.stdout) == (125, b"")
    assert option in result.errors[-1] and "Not a directory" in result.errors[-1]


def test_a_program_that_cannot_be_executed(launcher):
    program = launcher.folder / "program"
    program.write_text("#!/no/such/interpreter\n")
    program.chmod(0o755)
    result = launcher.run("-n 2 --no-python ./program")
    assert result.returncode == 127
    assert "cannot run ./program" in result.errors[-2]


def test_the_launcher_imports_nothing_heavy(launcher):
    result = launcher.run("-n 2 --no-python true", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.errors}
    assert "collrt._cli.launch.job" in imported
    assert not imported & {"numpy", "argparse", "subprocess", "socket", "json", "tempfile"}
