"""PyTorch's entry point. It runs at every `import torch`, so it loads nothing and never raises."""


def register() -> None:
    """Make "collrt" a backend's name. The backend itself loads when a group is first made."""
    try:
        import torch.distributed as dist

        if dist.is_available():
            dist.Backend.register_backend("collrt", _create_group, extended_api=True, devices=["cpu"])
    except Exception:  # an unfamiliar PyTorch must still import; it will call the backend unknown
        pass


def _create_group(options: object, _backend_options: object) -> object:
    from .torch._groups import create_group

    return create_group(options)
