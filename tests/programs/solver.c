/* A Python extension that starts MPI as it is imported, and prints its rank. */
#include <Python.h>
#include <mpi.h>

static struct PyModuleDef solver = { PyModuleDef_HEAD_INIT, "solver" };

PyMODINIT_FUNC PyInit_solver(void)
{
	int rank, size;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	printf("rank %d of %d\n", rank, size);
	MPI_Finalize();
	return PyModule_Create(&solver);
}
