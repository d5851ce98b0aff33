"""The `collrt-launch` command."""
