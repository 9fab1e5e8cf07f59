/* A double of libnvidia-ml.so.1. It lists the GPUs that the process may open, in PCI order, and ignores the mask. */
#include "driver.h"

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9 };

/* The MIG instance with the UUID `MIG-MINOR-NUMBER`. Its handle starts as a GPU's does. */
static struct instance {
	struct gpu gpu, *parent;
	int number;
} instances[MOST_GPUS][8];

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

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, struct gpu **gpu)
{
	for (int index = 0; index < gpu_count; index++)
		if (!strcmp(gpus[index].address, address))
			return nvmlDeviceGetHandleByIndex_v2(index, gpu);
	return NOT_FOUND;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct gpu **gpu)
{
	int minor, number;

	for (int index = 0; index < gpu_count; index++) {
		if (!strcmp(gpus[index].uuid, uuid))
			return nvmlDeviceGetHandleByIndex_v2(index, gpu);
		if (sscanf(uuid, "MIG-%d-%d", &minor, &number) == 2 && minor == gpus[index].minor) {
			instances[index][number] = (struct instance){ gpus[index], &gpus[index], number };
			*gpu = &instances[index][number].gpu;
			return fault("nvmlDeviceGetHandle", minor);
		}
	}
	return NOT_FOUND;
}

static struct instance *as_instance(struct gpu *gpu)
{
	return gpu >= gpus && gpu < gpus + MOST_GPUS ? NULL : (struct instance *)gpu;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(struct gpu *gpu, struct gpu **parent)
{
	if (!as_instance(gpu))
		return INVALID_ARGUMENT;
	*parent = as_instance(gpu)->parent;
	return SUCCESS;
}

/* value ENABLED */
int nvmlDeviceGetMigMode(struct gpu *gpu, unsigned *current, unsigned *pending)
{
	PLAY_FAULTS(gpu->minor);
	*current = *pending = values[0];
	return SUCCESS;
}

struct pci_info {
	char old_bus_id[16];
	unsigned domain, bus, device, device_id, subsystem_id;
	char bus_id[32];
};

int nvmlDeviceGetPciInfo_v3(struct gpu *gpu, struct pci_info *info)
{
	PLAY_FAULTS(gpu->minor);
	memset(info, 0, sizeof *info);
	sscanf(gpu->address, "%x:%x:%x", &info->domain, &info->bus, &info->device);
	snprintf(info->bus_id, sizeof info->bus_id, "0000%s", gpu->address);
	return copy(info->old_bus_id, sizeof info->old_bus_id, gpu->address);
}

/* value UNCORRECTED_SINCE_RESET UNCORRECTED_EVER CORRECTED */
int nvmlDeviceGetTotalEccErrors(struct gpu *gpu, int is_uncorrected, int is_aggregate, unsigned long long *count)
{
	PLAY_FAULTS(gpu->minor);
	*count = values[is_uncorrected ? is_aggregate : 2];
	return SUCCESS;
}

struct field {
	unsigned id, scope;
	long long time, latency;
	int type, status;
	unsigned long long value;
};

/* value FIELD_ID NUMBER. Cards from Ampere on remap rows (fields 142 to 145), and older ones retire pages (31). */
int nvmlDeviceGetFieldValues(struct gpu *gpu, int count, struct field *fields)
{
	enum { UNSIGNED_INT = 1 };

	PLAY_FAULTS(gpu->minor);
	for (struct field *field = fields; field < fields + count; field++) {
		bool has_it = gpu->major_capability >= 8 ? field->id >= 142 && field->id <= 145 : field->id == 31;

		field->type = UNSIGNED_INT;
		field->status = has_it ? SUCCESS : NOT_SUPPORTED;
		field->value = field->id == values[0] ? values[1] : 0;
	}
	return SUCCESS;
}

struct fabric_info {
	unsigned char cluster[16];
	int status;
	unsigned clique;
	unsigned char state;
};

/* value STATE STATUS, where the state is 0 without a fabric, 1 not started, 2 in progress and 3 done */
int nvmlDeviceGetGpuFabricInfo(struct gpu *gpu, struct fabric_info *info)
{
	PLAY_FAULTS(gpu->minor);
	*info = (struct fabric_info){ .state = values[0], .status = values[1] };
	return SUCCESS;
}

struct process_info {
	unsigned pid;
	unsigned long long bytes;
	unsigned gpu_instance, compute_instance;
};

/* value PID BYTES INSTANCE. A card's handle lists the processes of all its instances. */
int nvmlDeviceGetComputeRunningProcesses_v3(struct gpu *gpu, unsigned *count, struct process_info *processes)
{
	unsigned room = *count;

	PLAY_FAULTS(gpu->minor);
	*count = values[0] && (!as_instance(gpu) || as_instance(gpu)->number == values[2]);
	if (*count > room)
		return INSUFFICIENT_SIZE;
	if (*count)
		*processes = (struct process_info){ values[0], values[1], values[2], 0 };
	return SUCCESS;
}

/* The rest is for other people's clients, which the benchmarks compare with. */

int nvmlDeviceGetRemappedRows(struct gpu *gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed)
{
	PLAY_FAULTS(gpu->minor);
	*corrected = values[0], *uncorrected = values[1], *pending = values[2], *failed = values[3];
	return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(struct gpu *gpu, unsigned long long total_free_used[3])
{
	total_free_used[0] = total_free_used[1] = 80ULL << 30;
	total_free_used[2] = 0;
	return SUCCESS;
}
