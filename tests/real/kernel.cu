/* Prints the status of the CUDA runtime's first call. With NO_KERNEL, it is a program that only asks about the GPUs. */
#include <cuda_runtime.h>
#include <stdio.h>

#ifndef NO_KERNEL
__global__ void fill(int *cell)
{
	*cell = 1;
}
#endif

int main(void)
{
	int count;

	printf("status %d\n", cudaGetDeviceCount(&count));
}
