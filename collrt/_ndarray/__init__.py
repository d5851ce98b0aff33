"""What our array types share, so that they behave as ndarrays do."""
