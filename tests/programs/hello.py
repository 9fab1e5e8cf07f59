#!/usr/bin/python3
"""An MPI script that prints its rank once it has heard from all the others."""

from mpi4py import MPI

size: int = MPI.COMM_WORLD.allreduce(1)
print(f"rank {MPI.COMM_WORLD.rank} of {size}")
