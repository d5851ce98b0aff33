"""`collrt-bench`: times collectives, alone or beside MPI and Gloo."""
