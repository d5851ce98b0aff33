"""The core: joining, groups, errors and settings. Importing the package itself loads nothing."""
