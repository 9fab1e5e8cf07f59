/* A serial tool that asks, as HDF5 does, whether MPI has been started, and never starts it. */
#include <mpi.h>
#include <stdio.h>

int main(void)
{
	int started;

	MPI_Initialized(&started);
	puts(started ? "parallel" : "serial");
}
