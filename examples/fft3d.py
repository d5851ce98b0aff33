"""A 3-D FFT of a cube that is cut into slabs.

Each rank transforms the two axes that are whole in its slab. One `redistribute` makes the third axis whole.

    collrt-launch -n 4 examples/fft3d.py --size 128
"""

import argparse
import time

import numpy as np

import collrt
from collrt.sharding import Mesh, Shard, ShardedArray, Sharding


def fft3d(slabs: ShardedArray) -> ShardedArray:
    """Takes an array cut along axis 0 and returns its transform, cut along axis 1."""
    planes = ShardedArray.from_local(np.fft.fft2(slabs.local), slabs.sharding)
    lines = planes.redistribute(Sharding(slabs.sharding.mesh, [Shard(1)]))
    return ShardedArray.from_local(np.fft.fft(lines.local, axis=0), lines.sharding)


def main() -> None:
    parser = argparse.ArgumentParser(description="A 3-D FFT, checked against np.fft.fftn.")
    parser.add_argument("--size", type=int, default=64, help="points along each axis (default: 64)")
    size = parser.parse_args().size
    if size < 1:
        parser.error("--size must be at least 1")
    world = collrt.init()

    # Only the check needs the whole cube; a real program would use ShardedArray.load or from_local.
    cube = np.random.default_rng(0).standard_normal((size,) * 3) if world.rank == 0 else None
    slabs = ShardedArray.distribute(cube, Sharding(Mesh((world.size,), ("x",)), [Shard(0)]))

    start = time.perf_counter()
    spectrum = fft3d(slabs)
    collrt.barrier()
    seconds = time.perf_counter() - start

    expected = ShardedArray.distribute(None if cube is None else np.fft.fftn(cube), spectrum.sharding)
    error = abs(spectrum - expected).max() / abs(expected).max()
    if not error < 1e-12:
        raise SystemExit(f"the transform differs from np.fft.fftn by {error:.1e}")
    if world.rank == 0:
        print(f"{size}^3 points on {world.size} ranks in {seconds:.3f} s; matches np.fft.fftn to {error:.1e}")


if __name__ == "__main__":
    main()
