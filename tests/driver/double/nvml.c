/* A double of libnvidia-ml.so.1, for what no packaged driver can show: MIG instances, and the recovery action of 565 on.
 * It also serves machines that cannot download NVIDIA's. The contract test in tests/e2e/driver.rs holds the rest of it
 * to the real library.
 */
#include <stdlib.h>

#include "double.h"

enum status {
	SUCCESS = 0,
	INVALID_ARGUMENT = 2,
	NOT_SUPPORTED = 3,
	NOT_FOUND = 6,
	INSUFFICIENT_SIZE = 7,
	DRIVER_NOT_LOADED = 9,
	GPU_IS_LOST = 15,
	VERSION_MISMATCH = 18,
};

enum { WHOLE_CARD = 0, MOST_INSTANCES = 7 };

/* A card's instance N has the UUID `MIG-MINOR-N`, counting from 1. */
static struct device {
	struct card *card;
	int instance;
} devices[MOST_CARDS][1 + MOST_INSTANCES];
static int device_count;

static enum status copy(char *to, unsigned size, const char *text)
{
	snprintf(to, size, "%s", text);
	return SUCCESS;
}

static bool is_for_this_module(void)
{
	FILE *file = fopen("/run/driver/version", "re");
	char own_version[64] = "";

	if (file && fscanf(file, "%63s", own_version) != 1)
		*own_version = 0;
	if (file)
		fclose(file);
	return !strcmp(own_version, module_version);
}

int nvmlInitWithFlags(unsigned flags)
{
	enum { NO_ATTACH = 2 };
	struct card *opened[MOST_CARDS];

	read_node();
	if (!opens("/dev/nvidiactl"))
		return DRIVER_NOT_LOADED;
	if (!is_for_this_module())
		return VERSION_MISMATCH;
	device_count = flags & NO_ATTACH ? 0 : open_cards(opened);
	for (int index = 0; index < device_count; index++)
		for (int instance = 0; instance <= MOST_INSTANCES; instance++)
			devices[index][instance] = (struct device){ opened[index], instance };
	return SUCCESS;
}

int nvmlInit_v2(void)
{
	return nvmlInitWithFlags(0);
}

int nvmlShutdown(void)
{
	return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
	*count = device_count;
	return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **device)
{
	if (index >= (unsigned)device_count)
		return INVALID_ARGUMENT;
	*device = devices[index];
	return state((*device)->card, "lost") ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, struct device **device)
{
	for (int index = 0; index < device_count; index++)
		if (!strcmp(devices[index]->card->address, address))
			return nvmlDeviceGetHandleByIndex_v2(index, device);
	return NOT_FOUND;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct device **device)
{
	unsigned minor, instance;
	bool is_instance = sscanf(uuid, "MIG-%u-%u", &minor, &instance) == 2 && instance <= MOST_INSTANCES;

	for (int index = 0; index < device_count; index++) {
		if (is_instance && minor == devices[index]->card->minor) {
			*device = &devices[index][instance];
			return SUCCESS;
		}
		if (!strcmp(devices[index]->card->uuid, uuid))
			return nvmlDeviceGetHandleByIndex_v2(index, device);
	}
	return NOT_FOUND;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(struct device *device, struct device **parent)
{
	*parent = device - device->instance;
	return device->instance == WHOLE_CARD ? INVALID_ARGUMENT : SUCCESS;
}

int nvmlDeviceGetUUID(struct device *device, char *to, unsigned size)
{
	return copy(to, size, device->card->uuid);
}

int nvmlDeviceGetName(struct device *device, char *to, unsigned size)
{
	return copy(to, size, device->card->name);
}

int nvmlDeviceGetMinorNumber(struct device *device, unsigned *minor)
{
	*minor = device->card->minor;
	return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(struct device *device, int *major, int *minor)
{
	*major = device->card->model->capability.major;
	*minor = device->card->model->capability.minor;
	return SUCCESS;
}

int nvmlDeviceGetMigMode(struct device *device, unsigned *current, unsigned *pending)
{
	if (device->card->model->gibibytes != 80)
		return NOT_SUPPORTED;
	*current = *pending = state(device->card, "mig");
	return SUCCESS;
}

struct pci_info {
	char short_address[16];
	unsigned domain, bus, slot, device_id, subsystem_id;
	char address[32];
};

int nvmlDeviceGetPciInfo_v3(struct device *device, struct pci_info *info)
{
	const struct card *card = device->card;

	*info = (struct pci_info){ .domain = card->domain, .bus = card->bus, .slot = card->slot };
	snprintf(info->address, sizeof info->address, "0000%s", card->address);
	return copy(info->short_address, sizeof info->short_address, card->address);
}

static bool remaps_rows(const struct card *card)
{
	return card->model->gibibytes >= 32 && card->model->capability.major >= 8;
}

int nvmlDeviceGetTotalEccErrors(struct device *device, int is_uncorrected, int is_ever, unsigned long long *count)
{
	if (!remaps_rows(device->card))
		return NOT_SUPPORTED;
	*count = is_uncorrected && !is_ever ? state(device->card, "ecc") : 0;
	return SUCCESS;
}

struct field {
	unsigned id, scope;
	long long time, latency;
	int type, status;
	unsigned long long value;
};

static enum status read_field(const struct card *card, struct field *field)
{
	enum { RETIRE_PENDING = 31, REMAP_PENDING = 144, REMAP_FAILED = 145, RECOVERY_ACTION = 230 };
	bool retires_pages = card->model->gibibytes >= 32 && !remaps_rows(card);

	if (field->id == RECOVERY_ACTION && atoi(module_version) >= 565)
		field->value = state(card, "recovery");
	else if (field->id == RETIRE_PENDING && retires_pages)
		field->value = state(card, "retire-pending");
	else if (field->id == REMAP_PENDING && remaps_rows(card))
		field->value = state(card, "remap-pending");
	else if (field->id == REMAP_FAILED && remaps_rows(card))
		field->value = state(card, "remap-failed");
	else
		return field->id == RECOVERY_ACTION ? INVALID_ARGUMENT : NOT_SUPPORTED;
	return SUCCESS;
}

int nvmlDeviceGetFieldValues(struct device *device, int count, struct field *fields)
{
	enum { UNSIGNED_INT = 1 };

	for (struct field *field = fields; field < fields + count; field++) {
		field->type = UNSIGNED_INT;
		field->status = read_field(device->card, field);
	}
	return SUCCESS;
}

struct fabric_info {
	unsigned char cluster[16];
	int status;
	unsigned clique;
	unsigned char state;
};

int nvmlDeviceGetGpuFabricInfo(struct device *device, struct fabric_info *info)
{
	*info = (struct fabric_info){ .state = state(device->card, "fabric") };
	return SUCCESS;
}

struct process {
	unsigned pid;
	unsigned long long bytes;
};

/* A card lists the processes of all its instances. */
int nvmlDeviceGetComputeRunningProcesses(struct device *device, unsigned *count, struct process *processes)
{
	const struct card *card = device->card;
	unsigned room = *count;

	*count = state(card, "holder") && (device->instance == WHOLE_CARD || device->instance == state(card, "holder-instance"));
	if (*count > room)
		return INSUFFICIENT_SIZE;
	if (*count)
		*processes = (struct process){ state(card, "holder"), state(card, "holder-mib") << 20 };
	return SUCCESS;
}

int nvmlSystemGetDriverVersion(char *to, unsigned size)
{
	return copy(to, size, module_version);
}
