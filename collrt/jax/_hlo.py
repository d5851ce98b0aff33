"""Reads the collectives in the text of a compiled program."""

import math
import re
from typing import Any

import numpy as np

COLLECTIVE = re.compile(r" = (.*?) (all-(?:reduce|gather|to-all)|reduce-scatter|collective-permute)\((.*)")
_IN_BYTES = ("all-to-all", "collective-permute")


def _numbers(text: str) -> list[int]:
    return [int(word) for word in re.findall(r"\d+", text)]


def _iota(text: str) -> Any:
    """A list of places, or a shape that they fill in order and perhaps a transposition."""
    if "[" not in text:
        return np.array(_numbers(text))
    shape, order = map(_numbers, text.partition("T")[::2])
    return np.arange(math.prod(shape)).reshape(shape).transpose(order or range(len(shape))).ravel()


def group_of(place: int, size: int, attributes: str) -> list[int]:
    """The places among a program's devices that share a collective with `place`. XLA has three notations."""
    if found := re.search(r"replica_groups=\{(\{[\d,{}]*\})\}", attributes):
        groups = [_numbers(group) for group in found[1].split("}")]
    elif found := re.search(r"replica_groups=\[(\d+),\d+\]<=(\S+)", attributes):
        groups = _iota(found[2]).reshape(int(found[1]), -1).tolist()
    elif found := re.search(r"replica_groups=mesh\[(.*?)\](?:, device_ids=(.*?))? \{(.*?)\}", attributes):
        lengths = {name: int(length) for name, length in re.findall(r"'(.*?)'=(\d+)", found[1])}
        offsets, firsts = np.zeros(1, int), np.arange(size)
        for name, before, part in re.findall(r"'(.*?)'(?::\((\d+)\)(\d+))?", found[3]):
            length = int(part or lengths[name])
            stride = math.prod([*lengths.values()][[*lengths].index(name) :]) // int(before or 1) // length
            offsets = np.add.outer(offsets, stride * np.arange(length)).ravel()
            firsts = firsts[firsts // stride % length == 0]
        groups = _iota(found[2] or f"[{size}]")[np.add.outer(firsts, offsets)].tolist()
    else:
        groups = [list(range(size))]
    return next((group for group in groups if place in group), [])


def check_length(result: str, name: str, ranks: int) -> None:
    """XLA cuts each count to an int."""
    for bits, shape in re.findall(r"[a-z](\d*)\w*?\[([\d,]*)\]", result):
        count = math.prod(_numbers(shape)) * (int(bits or 8) // 8 if name in _IN_BYTES else 1)
        if count // (ranks if name == "all-gather" else 1) >= 2**31:
            raise ValueError(f"the {name} of {result} is too large for JAX's MPI collectives; cut it up")
