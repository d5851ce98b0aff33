"""The patterns that collrt's own API can also spell, so that it can stand beside an MPI."""

from functools import partial

from . import patterns

programs = partial(patterns.programs, names=("halo", "polled_halo", *patterns.SUMS))
