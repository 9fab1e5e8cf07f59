/* A CUDA program that prints the GPUs it gets. The simulated driver ends each UUID with the GPU's minor. */
#include <stdio.h>

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetUuid(unsigned char uuid[16], int device);

int main(void)
{
	int status = cuInit(0), count, device;
	unsigned char uuid[16];

	if (status) {
		printf("no GPU: CUDA error %d\n", status);
		return 1;
	}
	cuDeviceGetCount(&count);
	printf("running on");
	for (int ordinal = 0; ordinal < count; ordinal++) {
		cuDeviceGet(&device, ordinal);
		cuDeviceGetUuid(uuid, device);
		printf(" /dev/nvidia%d", uuid[15]);
	}
	printf("\n");
	return 0;
}
