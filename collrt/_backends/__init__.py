"""The back ends, which move the data of calls that are already checked."""
