"""Linux, other launchers' variables, and the settings."""
