"""Conversions between collrt's sharded arrays and JAX's."""

from ._conversions import from_jax, to_jax

__all__ = ["from_jax", "to_jax"]
