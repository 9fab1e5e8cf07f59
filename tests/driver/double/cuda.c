/* A double of libcuda.so.1, for drivers that no package has and for machines that cannot download NVIDIA's.
 * The contract test in tests/e2e/driver.rs holds it to the real library.
 */
#include <ctype.h>
#include <stdlib.h>

#include "double.h"

enum status { SUCCESS = 0, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101 };

static struct card *usable[MOST_CARDS], *selected[MOST_CARDS];
static int usable_count, selected_count;

static int fastest_first(const void *first, const void *second)
{
	const struct card *a = *(struct card **)first, *b = *(struct card **)second;
	int speed_of_a = a->model->clusters * a->model->pairs_per_cluster;
	int speed_of_b = b->model->clusters * b->model->pairs_per_cluster;

	return speed_of_a != speed_of_b ? speed_of_b - speed_of_a : strcmp(a->address, b->address);
}

static bool uuid_starts_with(const struct card *card, const char *entry)
{
	const char *own = card->uuid + strlen("GPU-");

	for (entry += strlen("GPU-"); *own; own++, entry++) {
		own += strspn(own, "-");
		entry += strspn(entry, "-");
		if (!isxdigit(*entry))
			return true;
		if (tolower(*entry) != *own)
			return false;
	}
	return true;
}

static struct card *named_by(const char *entry, bool by_uuid)
{
	struct card *found = NULL;
	char *end;
	unsigned index = strtoul(entry, &end, 10);

	if (!by_uuid)
		return end != entry && index < (unsigned)usable_count ? usable[index] : NULL;
	for (int at = 0; at < usable_count && !strncmp(entry, "GPU-", 4); at++) {
		if (!uuid_starts_with(usable[at], entry))
			continue;
		if (found)
			return NULL;
		found = usable[at];
	}
	return found;
}

static enum status apply_mask(const char *mask)
{
	bool by_uuid = !strncmp(mask, "GPU-", 4);
	char copy[1024], *rest = copy, *entry;
	struct card *card;

	snprintf(copy, sizeof copy, "%s", mask);
	while ((entry = strsep(&rest, ",")) && (card = named_by(entry, by_uuid))) {
		for (int at = 0; at < selected_count; at++)
			if (selected[at] == card)
				return INVALID_DEVICE;
		selected[selected_count++] = card;
	}
	return selected_count ? SUCCESS : NO_DEVICE;
}

int cuInit(unsigned flags)
{
	const char *mask = getenv("CUDA_VISIBLE_DEVICES"), *order = getenv("CUDA_DEVICE_ORDER");
	struct card *opened[MOST_CARDS];

	usable_count = selected_count = 0;
	if (!opens("/dev/nvidiactl"))
		return NO_DEVICE;
	for (int at = 0, count = open_cards(opened); at < count; at++)
		if (!state(opened[at], "lost") && !state(opened[at], "mig"))
			usable[usable_count++] = opened[at];
	if (!usable_count)
		return NO_DEVICE;
	if (!order || !strcmp(order, "FASTEST_FIRST"))
		qsort(usable, usable_count, sizeof *usable, fastest_first);
	else if (strcmp(order, "PCI_BUS_ID"))
		return INVALID_DEVICE;
	if (mask)
		return apply_mask(mask);
	memcpy(selected, usable, sizeof selected);
	selected_count = usable_count;
	return SUCCESS;
}

int cuDeviceGetCount(int *count)
{
	*count = selected_count;
	return selected_count ? SUCCESS : NOT_INITIALIZED;
}

int cuDeviceGet(int *device, int ordinal)
{
	*device = ordinal;
	return ordinal >= 0 && ordinal < selected_count ? SUCCESS : INVALID_DEVICE;
}

int cuDeviceGetPCIBusId(char *address, int size, int device)
{
	snprintf(address, size, "%s", selected[device]->address);
	return SUCCESS;
}

int cuDeviceGetUuid(unsigned char uuid[16], int device)
{
	uuid_bytes(selected[device], uuid);
	return SUCCESS;
}

/* TensorFlow asks these three before it lists a GPU. */
int cuDeviceGetAttribute(int *value, int attribute, int device)
{
	enum { MAJOR_CAPABILITY = 75, MINOR_CAPABILITY = 76, PLAUSIBLE = 1024 };
	const struct model *model = selected[device]->model;

	*value = attribute == MAJOR_CAPABILITY ? model->capability.major :
		 attribute == MINOR_CAPABILITY ? model->capability.minor : PLAUSIBLE;
	return SUCCESS;
}

int cuDeviceGetName(char *name, int size, int device)
{
	snprintf(name, size, "%s", selected[device]->name);
	return SUCCESS;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
	*bytes = (size_t)selected[device]->model->gibibytes << 30;
	return SUCCESS;
}

int cuGetErrorName(int status, const char **name)
{
	*name = status == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_INVALID_DEVICE";
	return SUCCESS;
}
