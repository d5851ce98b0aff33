"""Jobs that span hosts: shared memory within each host, and MPI or Gloo between them."""
