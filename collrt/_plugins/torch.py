"""PyTorch's entry point. It runs at every `import torch`, so it loads nothing and never raises."""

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
    try:
        import torch.distributed as dist

        if dist.is_available():
            dist.Backend.register_backend("collrt", _create_group, extended_api=True, devices=["cpu"])
            dist.Backend._plugins = _Plugins(dist.Backend._plugins)  # type: ignore[assignment, arg-type]
    except Exception:  # an unfamiliar PyTorch must still import; it will call the backend unknown
        pass


def _create_group(options: object, _backend_options: object) -> object:
    from ..torch._groups import create_group

    return create_group(options)
