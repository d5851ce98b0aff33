"""The commands: collrt-launch, collrt-status and collrt-bench."""
