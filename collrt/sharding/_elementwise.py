"""Ufuncs on shards, with NumPy's broadcasting over the global shapes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ._arguments import Shape, as_array
from ._layout import Layout, MeshAxes, Part
from ._operands import local_operand, parts_among, shape_of


def apply_ufunc(
    ufunc: np.ufunc, inputs: list[Any], outputs: list[Part | None], options: dict[str, Any]
) -> list[Part]:
    """The result is cut like the outputs, or else like the largest input that is cut at all."""
    operands = [*inputs, *outputs, options.get("where")]
    shape = np.broadcast_shapes(*map(shape_of, operands))
    parts = parts_among(operands)
    given = [output for output in outputs if output is not None]
    lead = given[0] if given else max(parts, key=lambda p: (bool(p.layout.cutting), math.prod(p.shape)))
    for output in given:
        if output.shape != shape:
            raise ValueError(f"the output has shape {output.shape}, but the result has shape {shape}")
        if output.layout != lead.layout:
            raise ValueError(f"the outputs of {ufunc.__name__} must have the same sharding")
    added = len(shape) - len(lead.shape)
    cuts = [()] * added + _unless_stretched(list(lead.layout.cuts), lead.shape, shape)

    def local(operand: Any) -> Any:
        own = shape_of(operand)
        return local_operand(operand, _unless_stretched(cuts[len(shape) - len(own) :], own, shape), lead)

    arguments = [local(operand) for operand in inputs]
    if "where" in options:
        options = {**options, "where": local(options["where"])}
    if given:
        options = {**options, "out": tuple(None if output is None else output.local for output in outputs)}
    results = ufunc(*arguments, **options)
    layout = Layout(lead.layout.mesh, tuple(cuts))
    return [
        Part(as_array(result, f"the result of {ufunc.__name__}"), shape, layout, lead.rank)
        for result in (results if ufunc.nout > 1 else [results])
    ]


def _unless_stretched(cuts: list[MeshAxes], own: Shape, shape: Shape) -> list[MeshAxes]:
    """Every rank needs the one element of an axis that broadcasting stretches."""
    full = shape[len(shape) - len(own) :]
    return [axes if have == need else () for axes, have, need in zip(cuts, own, full, strict=True)]
