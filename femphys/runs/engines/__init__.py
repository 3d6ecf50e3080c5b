"""Where runs happen: in this process, in workers, on an executor or on MPI ranks."""
