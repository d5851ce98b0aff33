"""Bringing the operands of a computation to matching layouts."""

from __future__ import annotations

from typing import Any

from ._layout import Layout, MeshAxes, Part, replicated
from ._redistribute import redistribute, require_same_ranks


def shape_of(operand: Any) -> tuple[int, ...]:
    """Operands are parts, whole arrays and Python scalars."""
    return getattr(operand, "shape", ())


def parts_among(operands: list[Any]) -> list[Part]:
    parts = [operand for operand in operands if isinstance(operand, Part)]
    for part in parts[1:]:
        require_same_ranks(parts[0].layout.mesh, part.layout.mesh)
    return parts


def local_operand(operand: Any, cuts: list[MeshAxes], lead: Part) -> Any:
    """This rank's piece of an operand when it is cut so on the lead's mesh."""
    mesh = lead.layout.mesh
    if not isinstance(operand, Part):
        if not any(cuts):
            return operand
        operand = Part(operand, operand.shape, replicated(mesh, operand.ndim), lead.rank)
    return redistribute(operand, Layout(mesh, tuple(cuts))).local
