"""`--jax`: the variables with which the ranks' JAX loads collrt's MPI library and collrt/jax/_runtime.py."""

from __future__ import annotations

import os
from collections.abc import Mapping

from ..._platform import rank_variables
from . import mpi

_STARTUP = os.path.normpath(os.path.join(__file__, "../../../jax/_startup"))


def variables(others: Mapping[str, str]) -> dict[str, str]:
    coordinator = "{MASTER_ADDR}:{MASTER_PORT}".format(**rank_variables.for_torch())  # on a port of its own
    return {
        "MPITRAMPOLINE_LIB": os.path.join(os.path.dirname(mpi.library()), "libmpiwrapper.so"),
        "JAX_COORDINATOR_ADDRESS": coordinator,
        "PYTHONPATH": ":".join(
            dict.fromkeys(filter(None, [_STARTUP, *others.get("PYTHONPATH", "").split(":")]))
        ),
    }
