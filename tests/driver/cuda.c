/* A double of libcuda.so.1. It lists the GPUs that the process may open, ordered and masked as CUDA documents. */
#include "driver.h"

enum { SUCCESS = 0, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101, UNKNOWN = 999 };

static struct gpu *visible[MOST_GPUS];
static int visible_count;

static int fastest_first(const void *first, const void *second)
{
	const struct gpu *a = first, *b = second;

	return a->speed != b->speed ? b->speed - a->speed : strcmp(a->address, b->address);
}

static struct gpu *named_by(const char *entry)
{
	struct gpu *found = NULL;
	char *end;
	long index = strtol(entry, &end, 10);

	if (strncmp(entry, "GPU-", 4))
		return end != entry && index >= 0 && index < gpu_count ? &gpus[index] : NULL;
	for (int at = 0; at < gpu_count; at++) {
		if (strncmp(gpus[at].uuid, entry, strlen(entry)))
			continue;
		if (found)
			return NULL;
		found = &gpus[at];
	}
	return found;
}

static int apply_mask(const char *mask)
{
	char copy[1024], *rest = copy, *entry;
	struct gpu *gpu;

	snprintf(copy, sizeof copy, "%s", mask);
	while ((entry = strsep(&rest, ",")) && (gpu = named_by(entry))) {
		for (int at = 0; at < visible_count; at++)
			if (visible[at] == gpu)
				return INVALID_DEVICE;
		visible[visible_count++] = gpu;
	}
	return SUCCESS;
}

int cuInit(unsigned flags)
{
	const char *mask = getenv("CUDA_VISIBLE_DEVICES"), *order = getenv("CUDA_DEVICE_ORDER");

	PLAY_FAULTS(NO_GPU);
	visible_count = 0;
	if (!read_gpus())
		return NO_DEVICE;
	if (!can_open("/dev/nvidia-uvm"))
		return UNKNOWN;
	if (!order || strcmp(order, "PCI_BUS_ID"))
		qsort(gpus, gpu_count, sizeof *gpus, fastest_first);
	if (mask && apply_mask(mask))
		return INVALID_DEVICE;
	for (; !mask && visible_count < gpu_count; visible_count++)
		visible[visible_count] = &gpus[visible_count];
	return visible_count ? SUCCESS : NO_DEVICE;
}

int cuDeviceGetCount(int *count)
{
	*count = visible_count;
	return visible_count ? SUCCESS : NOT_INITIALIZED;
}

int cuDeviceGet(int *device, int ordinal)
{
	*device = ordinal;
	return ordinal >= 0 && ordinal < visible_count ? SUCCESS : INVALID_DEVICE;
}

int cuDeviceGetPCIBusId(char *address, int size, int device)
{
	PLAY_FAULTS(visible[device]->minor);
	snprintf(address, size, "%s", visible[device]->address);
	return SUCCESS;
}

int cuDeviceGetUuid(unsigned char uuid[16], int device)
{
	const char *digits = visible[device]->uuid + strlen("GPU");

	for (int at = 0; at < 16; at++, digits += 2) {
		digits += *digits == '-';
		sscanf(digits, "%2hhx", &uuid[at]);
	}
	return SUCCESS;
}

/* The calls that TensorFlow makes before it lists a GPU. */
int cuDeviceGetAttribute(int *value, int attribute, int device)
{
	enum { MULTIPROCESSORS = 16, MAJOR_CAPABILITY = 75, MINOR_CAPABILITY = 76 };

	*value = attribute == MAJOR_CAPABILITY ? visible[device]->major_capability :
		 attribute == MINOR_CAPABILITY ? visible[device]->minor_capability :
		 attribute == MULTIPROCESSORS ? 108 : 1024;
	return SUCCESS;
}

int cuDeviceGetName(char *name, int size, int device)
{
	snprintf(name, size, "%s", visible[device]->name);
	return SUCCESS;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
	*bytes = (size_t)80 << 30;
	return SUCCESS;
}

int cuGetErrorName(int status, const char **name)
{
	*name = status == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" :
		status == INVALID_DEVICE ? "CUDA_ERROR_INVALID_DEVICE" :
		status == 802 ? "CUDA_ERROR_SYSTEM_NOT_READY" : "CUDA_ERROR_UNKNOWN";
	return SUCCESS;
}
