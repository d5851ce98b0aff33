"""What sharded and jagged arrays share, so that both behave as ndarrays do."""
