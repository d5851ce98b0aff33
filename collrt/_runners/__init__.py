"""Running one function on several ranks, from a program that is no rank itself."""
