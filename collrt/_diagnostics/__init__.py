"""Errors and their wording, and what ranks and launchers record about each other."""
