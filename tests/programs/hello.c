/* An MPI program that prints its rank once it has heard from all the others. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **words)
{
	int rank, size, one = 1;

	MPI_Init(&count, &words);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Allreduce(&one, &size, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	printf("rank %d of %d\n", rank, size);
	/* MPICH over UCX's TCP can hang if one rank finalises while another is still in the reduction. */
	usleep(200000);
	return MPI_Finalize();
}
