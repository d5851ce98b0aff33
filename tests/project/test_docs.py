"""Every python block of the README and of docs/ is a complete program, run here in a folder of its own.

A comment on the line before a block changes how: `<!-- ranks: 3 -->` (the default is 2, and 0 is plain
python), `<!-- slow -->`, or `<!-- mpi -->` or `<!-- jax -->` (slow, and with that flag). The quick suite runs
all blocks of one rank count in one launch; the slow suite runs each alone.
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import collrt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^((?: *<!--.*-->\n)*)( *)```python\n((?s:.*?))^\2```$", re.M)

ONE_AFTER_ANOTHER = """
import os, runpy, sys
import collrt
for path in sys.argv[1:]:
    os.chdir(os.path.dirname(path))
    sys.argv = [path]
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as request:
        if request.code:
            raise
    collrt.shutdown()
"""


class Block(NamedTuple):
    name: str
    source: str
    ranks: int
    slow: bool
    flags: list[str]

    def write(self, parent):
        path = parent / self.name / f"{self.name}.py"
        path.parent.mkdir()
        path.write_text(self.source)
        return path


def blocks_of(page):
    text = page.read_text()
    for match in BLOCK.finditer(text):
        comments, indent, source = match.groups()
        line, ranks = text.count("\n", 0, match.start(3)), re.search(r"ranks: (\d+)", comments)
        source = "\n" * line + re.sub(f"(?m)^{indent}", "", source)  # tracebacks give the page's own lines
        flags = [f"--{name}" for name in ("mpi", "jax") if f"<!-- {name} -->" in comments]
        slow = "slow" in comments or bool(flags)
        yield Block(f"{page.stem}_{line}", source, int(ranks[1]) if ranks else 2, slow, flags)


BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def run(ranks, program, *args, flags=()):
    launcher = ["-m", "collrt", "-n", str(ranks), *flags] if ranks else []
    command = [sys.executable, *launcher, program, *args]
    done = subprocess.run(command, cwd=program.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("ranks", sorted({block.ranks for block in BLOCKS if not block.slow}))
def test_the_quick_blocks(ranks, tmp_path):
    (tmp_path / "driver.py").write_text(ONE_AFTER_ANOTHER)
    paths = [block.write(tmp_path) for block in BLOCKS if block.ranks == ranks and not block.slow]
    run(ranks, tmp_path / "driver.py", *paths)


@pytest.mark.slow
@pytest.mark.timeout(180)
@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.name)
def test_each_block_alone(block, tmp_path):
    run(block.ranks, block.write(tmp_path), flags=block.flags)


def test_no_block_is_missed():
    assert len(BLOCKS) == sum(len(re.findall(r"(?m)^ *```py", page.read_text())) for page in PAGES) > 0


def test_the_reference_has_every_core_name_and_an_example_of_every_call():
    pages = [ROOT / f"docs/{name}.md" for name in ("reference", "messages", "pool", "testing")]
    examples = "".join(block.source for page in pages for block in blocks_of(page))
    text = BLOCK.sub("", pages[0].read_text())
    for name in set(collrt.__all__) - {"functional", "jagged", "sharding"}:
        assert re.search(rf"`(collrt\.)?{name}\b", text), name
        assert name[0].isupper() or f"collrt.{name}(" in examples, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor and path.suffix == ".md":
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
