"""The public calls, groups and handles. Each argument is checked here or in the extension, once."""
