"""Fast, deterministic collectives between Python processes, through shared memory."""
