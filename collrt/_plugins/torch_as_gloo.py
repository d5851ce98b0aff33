"""COLLRT_AS_GLOO=1: the groups that would be Gloo's are collrt's, and keep the name that was asked for.

PyTorch has no public way to replace a built-in backend, so this wraps the private function that makes
every group, after checking that it is as expected.
"""

import functools
import inspect
import warnings
from typing import Any, NamedTuple, NoReturn

import torch
from torch.distributed import distributed_c10d as c10d

_MAKER = "_new_process_group_helper"
_OLDEST_VERSION = (2, 13)


class AsGloo(NamedTuple):
    """The backend options of such a group."""

    gloo_devices: frozenset[str]  # those beside the CPU that Gloo would have served


def stop(reason: str) -> NoReturn:
    """Not an Exception, which PyTorch would report as a plugin that failed to load."""
    raise SystemExit(
        f"collrt: cannot stand in for Gloo in PyTorch {torch.__version__}: {reason}. Run without --gloo and "
        'COLLRT_AS_GLOO, and name the backend "collrt" instead.'
    )


def _check_internals() -> None:
    if torch.__version__ < _OLDEST_VERSION:  # type: ignore[operator]
        stop("it needs 2.13 or later")
    maker = getattr(c10d, _MAKER, None)
    parameters = set(inspect.signature(maker).parameters) if callable(maker) else set()
    if not {"backend", "backend_options"} <= parameters:
        stop(f"its {_MAKER} is missing, or has unknown parameters")
    for name in "init_process_group", "_new_group_with_tag":
        code = getattr(inspect.unwrap(getattr(c10d, name, stop)), "__code__", None)
        if code is None or _MAKER not in code.co_names:
            stop(f"its {name} makes groups in an unknown way")
    tables = (getattr(getattr(c10d, "_world", None), name, None) for name in ("pg_map", "pg_backend_config"))
    if not all(isinstance(table, dict) for table in tables) or not hasattr(c10d, "BackendConfig"):
        stop("it records its groups in an unknown way")


def install() -> None:
    if hasattr(getattr(c10d, _MAKER, None), "stands_in_for_gloo"):
        return
    _check_internals()
    make_group = getattr(c10d, _MAKER)
    signature = inspect.signature(make_group)

    @functools.wraps(make_group)
    def make_ours(*arguments: Any, **named: Any) -> Any:
        call = signature.bind(*arguments, **named)
        name = call.arguments["backend"]
        config = c10d.BackendConfig(name)
        backends = config.get_device_backend_map()
        if backends.get("cpu") != "gloo":
            return make_group(*arguments, **named)
        if set(backends.values()) != {"gloo"}:
            warnings.warn(
                f'collrt: the group "{config}" has other backends too, and stays on Gloo', stacklevel=3
            )
            return make_group(*arguments, **named)
        call.arguments["backend"] = c10d.Backend("collrt")
        call.arguments["backend_options"] = AsGloo(frozenset(backends) - {"cpu"})
        group, store = made = make_group(*call.args, **call.kwargs)
        if group in c10d._world.pg_map:  # this rank is a member
            c10d._world.pg_map[group] = (name, store)
            c10d._world.pg_backend_config[group] = str(config)
        return made

    vars(make_ours)["stands_in_for_gloo"] = True
    setattr(c10d, _MAKER, make_ours)
