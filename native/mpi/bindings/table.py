"""Reads the table of functions and the constants."""

import re
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent
BASE = FOLDER.parent / "base"


@dataclass(frozen=True)
class Parameter:
    declaration: str
    type: str  # without const, stars and brackets
    name: str
    depth: int  # the number of stars and brackets
    is_array: bool
    is_const: bool


@dataclass(frozen=True)
class Function:
    result: str
    name: str
    parameters: tuple[Parameter, ...]
    is_variadic: bool

    def prototype(self, prefix: str = "") -> str:
        declarations = [parameter.declaration for parameter in self.parameters] + ["..."] * self.is_variadic
        return f"{self.result} {prefix}{self.name}({', '.join(declarations) or 'void'})"


def _parameter(text: str) -> Parameter:
    const, type, stars, name, brackets = re.findall(r"^(const )?(\w+) (\**)(\w+)(.*)", text)[0]
    is_array = bool(brackets) or name.startswith("array_of_")
    return Parameter(text, type, name, len(stars) + brackets.count("["), is_array, bool(const))


def _function(line: str) -> Function:
    result, name, inside = re.findall(r"^(\w+) (\w+)\((.*)\)$", line)[0]
    parameters = tuple(_parameter(text) for text in inside.split(", ") if text not in ("void", "..."))
    return Function(result, name, parameters, inside.endswith("..."))


def functions() -> list[Function]:
    lines = []
    for line in re.findall(r"(?m)^\w.*", (FOLDER / "functions.txt").read_text()):
        lines.append(re.sub(r"\|\w+", "", line))
        if "|" in line:
            lines.append(re.sub(r"\w+\|", "", line).replace("(", "_c(", 1))
    return [_function(line) for line in lines]


def constants() -> dict[str, int]:
    """The values as signed integers."""
    found = re.findall(
        r"(?m)^#define (MPI\w+) .*?(-?(?:0x[0-9a-f]+|\d+))", (BASE / "constants.h").read_text()
    )
    values = {name: int(text, 0) for name, text in found}
    return {name: value - 2**32 if value >= 2**31 else value for name, value in values.items()}
