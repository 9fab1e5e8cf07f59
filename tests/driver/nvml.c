/* A double of libnvidia-ml.so.1. It lists the GPUs that the process may open, in PCI order, and ignores the mask. */
#include "driver.h"

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_FOUND = 6, DRIVER_NOT_LOADED = 9 };

static int copy(char *to, unsigned size, const char *text)
{
	snprintf(to, size, "%s", text);
	return SUCCESS;
}

int nvmlInitWithFlags(unsigned flags)
{
	if (!read_gpus())
		return DRIVER_NOT_LOADED;
	return fault("nvmlInit", NO_GPU);
}

int nvmlInit_v2(void)
{
	return nvmlInitWithFlags(0);
}

int nvmlShutdown(void)
{
	return SUCCESS;
}

int nvmlSystemGetDriverVersion(char *to, unsigned size)
{
	FILE *file = fopen("/run/driver/version", "re");
	char version[32];
	bool is_read = file && fscanf(file, "%31s", version) == 1;

	if (file)
		fclose(file);
	return is_read ? copy(to, size, version) : DRIVER_NOT_LOADED;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
	PLAY_FAULTS(NO_GPU);
	*count = gpu_count;
	return SUCCESS;
}

/* Getting a handle is what attaches a GPU, whichever way it is named. */
int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct gpu **gpu)
{
	if (index >= (unsigned)gpu_count)
		return INVALID_ARGUMENT;
	*gpu = &gpus[index];
	return fault("nvmlDeviceGetHandle", gpus[index].minor);
}

int nvmlDeviceGetUUID(struct gpu *gpu, char *to, unsigned size)
{
	PLAY_FAULTS(gpu->minor);
	return copy(to, size, gpu->uuid);
}

int nvmlDeviceGetName(struct gpu *gpu, char *to, unsigned size)
{
	PLAY_FAULTS(gpu->minor);
	return copy(to, size, gpu->name);
}

int nvmlDeviceGetMinorNumber(struct gpu *gpu, unsigned *minor)
{
	PLAY_FAULTS(gpu->minor);
	*minor = gpu->minor;
	return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(struct gpu *gpu, int *major, int *minor)
{
	PLAY_FAULTS(gpu->minor);
	*major = gpu->major_capability;
	*minor = gpu->minor_capability;
	return SUCCESS;
}
