"""The checks of the object, functional and jagged collectives, in one launched job."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
import sys
sys.path.insert(0, sys.argv[1])
import collrt
from api import test_objects
from functional import test_functional_collectives
from jagged import test_jagged_collectives

collrt.init()
test_objects.check_every_call()
test_functional_collectives.check_every_call()
test_jagged_collectives.check_every_call([[2, 0], [], [5, 1, 3]])
print("checked")
"""


def test_every_call_under_the_launcher(tmp_path):
    script = tmp_path / "program.py"
    script.write_text(PROGRAM)
    command = [sys.executable, "-m", "collrt", "-n", "3", script, Path(__file__).parents[1]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr, done.stdout.count("checked")) == (0, "", 3)
