from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from .._api.init import get_rank
from ..sharding import Mesh, ShardedArray, Sharding
from ..sharding._sharding import layout_of, sharding_of


def to_jax(value: Sharding | ShardedArray) -> Any:
    """A `NamedSharding` for a `Sharding`, or a `jax.Array` for a `ShardedArray` that is cut evenly.

    The array may share the shard's memory, so do not write to the shard while JAX uses it.
    """
    if isinstance(value, Sharding):
        devices = {device.process_index: device for device in reversed(jax.devices("cpu"))}
        if missing := sorted(set(value.ranks) - set(devices)):
            raise ValueError(
                f"JAX has no process {missing[0]}; call jax.distributed.initialize() under --jax"
            )
        grid = np.array([devices[rank] for rank in value.ranks]).reshape(value.mesh.shape)
        return NamedSharding(jax.sharding.Mesh(grid, value.mesh.axis_names), PartitionSpec(*value.spec))
    if not isinstance(value, ShardedArray):
        raise TypeError(f"expected a Sharding or a ShardedArray, not {type(value).__name__}")
    if jax.dtypes.canonicalize_dtype(value.dtype) != value.dtype:
        raise TypeError(f"JAX would narrow {value.dtype}; use astype, or set jax_enable_x64")
    value.sharding.shard_shape(value.shape)  # raises for an uneven cut
    if value._geometry.layout.uneven:  # as partition_by leaves it
        value = value.redistribute(value.sharding)
    sharding, local = to_jax(sharding_of(layout_of(value.sharding, value.ndim))), value.local
    shards = [jax.device_put(local, device, may_alias=True) for device in sharding.addressable_devices]
    return jax.make_array_from_single_device_arrays(value.shape, sharding, shards, dtype=value.dtype)


def from_jax(value: Any) -> Any:
    """A `Sharding` for a `NamedSharding`, or a read-only `ShardedArray` on the memory of a `jax.Array`."""
    if isinstance(value, jax.Array):
        sharding = from_jax(value.sharding)
        if jax.process_index() != get_rank():
            raise ValueError(
                "JAX does not know the other ranks; call jax.distributed.initialize() under --jax"
            )
        shards = value.addressable_shards
        local = np.asarray(shards[0].data) if shards else np.empty(0, value.dtype)
        return ShardedArray.from_local(local, sharding, value.shape)
    if not isinstance(value, NamedSharding):
        raise TypeError(f"expected a NamedSharding or an array that has one, not {type(value).__name__}")
    ranks = [device.process_index for device in value.mesh.devices.flat]
    if len(set(ranks)) < len(ranks) or value.spec.unreduced:
        raise ValueError(f"a Sharding has one device in each process and no unreduced axis, unlike {value}")
    return Sharding.from_spec(Mesh(value.mesh.devices.shape, value.mesh.axis_names, ranks), tuple(value.spec))
