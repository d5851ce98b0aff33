"""PyTorch's entry point. It runs at every `import torch`, so unless COLLRT_AS_GLOO is set, it loads nothing
and never raises."""

import os

_NAME = "COLLRT"


class _Plugins(dict[str, object]):
    """PyTorch's table of backends, in which ours can be looked up but is not listed.

    PyTorch picks the default backend of strings such as "cpu:gloo" by the first listed plugin, so being
    listed would change programs that never use collrt.
    """

    def __init__(self, plugins: dict[str, object]) -> None:
        super().__init__(plugins)
        self._ours = self.pop(_NAME)

    def __contains__(self, name: object) -> bool:
        return name == _NAME or super().__contains__(name)

    def __missing__(self, name: str) -> object:
        if name != _NAME:
            raise KeyError(name)
        return self._ours


def register() -> None:
    """Make "collrt" a backend's name. The backend itself loads when a group is first made."""
    problem = None
    try:
        import torch.distributed as dist

        if not dist.is_available():
            return
        dist.Backend.register_backend("collrt", _create_group, extended_api=True, devices=["cpu"])
        dist.Backend._plugins = _Plugins(dist.Backend._plugins)  # type: ignore[assignment, arg-type]
    except Exception as error:  # an unfamiliar PyTorch must still import; it will call the backend unknown
        problem = error
    as_gloo = os.environ.get("COLLRT_AS_GLOO") or "0"
    if as_gloo not in ("0", "1"):
        raise SystemExit(f"collrt: COLLRT_AS_GLOO is {as_gloo!r}, but must be 0 or 1")
    if as_gloo == "1":
        from . import torch_as_gloo

        if problem:
            torch_as_gloo.stop(f"registering a backend failed with {problem!r}")
        torch_as_gloo.install()


def _create_group(options: object, backend_options: object) -> object:
    from ..torch._groups import create_group

    return create_group(options, getattr(backend_options, "gloo_devices", None))
