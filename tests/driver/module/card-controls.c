/* The controls about one card: what it is, and how it is. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "module.h"

typedef uint32_t property_reader(const struct card *card, uint32_t property);

static uint32_t of_chip(const struct card *card, uint32_t property)
{
	enum { IS_PROFESSIONAL = 0x11, MIG_MODE = 0x2a, MIG_ON = 1, MIG_OFF = 2 };

	/* This one is in no public header. Without it NVML gives the brand as GeForce. */
	if (property == IS_PROFESSIONAL)
		return !strstr(card->name, "GeForce");
	if (property == MIG_MODE && card->model->gibibytes == 80)
		return state(card, "mig") ? MIG_ON : MIG_OFF;
	return 0;
}

static uint32_t of_memory(const struct card *card, uint32_t property)
{
	bool is_a_size = (property >= 0x07 && property <= 0x09) || property == 0x16 || property == 0x20;

	return is_a_size ? card->model->gibibytes << 20 : 0;
}

static uint32_t of_processors(const struct card *card, uint32_t property)
{
	const struct model *model = card->model;
	const uint32_t values[] = {
		[0x07] = model->clusters,
		[0x09] = model->clusters * model->pairs_per_cluster,
		[0x0c] = model->sm_version,
		[0x0d] = 64, /* warps on a multiprocessor */
		[0x0e] = 32, /* threads in a warp */
		[0x14] = model->clusters,
		[0x17] = model->pairs_per_cluster,
		[0x20] = 2, /* multiprocessors in a pair */
		[0x2a] = model->pairs_per_cluster,
		[0x2c] = 64, /* subcontexts */
	};

	return property < LENGTH(values) ? values[property] : 0;
}

static uint32_t of_bus(const struct card *card, uint32_t property)
{
	enum { PCI_EXPRESS = 3 };
	const uint32_t now[0x40] = { PCI_EXPRESS, [0x0f] = card->bus, [0x10] = card->slot, [0x2c] = card->domain };
	const uint32_t before_460[0x40] = { PCI_EXPRESS, [0x1d] = card->bus, [0x1e] = card->slot, [0x3c] = card->domain };

	return property < LENGTH(now) ? (atoi(module_version) < 460 ? before_460 : now)[property] : 0;
}

/* Each asks for a list of properties. The older command points to its list, and the newer one holds it. */
static const struct {
	uint32_t older, newer;
	property_reader *read;
} property_lists[] = {
	{ 0x20800101, 0x20800102, of_chip },
	{ 0x20801201, 0x20801228, of_processors },
	{ 0x20801301, 0x20801303, of_memory },
	{ 0x20801802, 0x20801823, of_bus },
};

static bool answer_property_list(const struct control *control)
{
	for (size_t index = 0; index < LENGTH(property_lists); index++) {
		bool is_older = control->command == property_lists[index].older;

		if (!is_older && control->command != property_lists[index].newer)
			continue;
		uint32_t *pair = is_older ? pointer_in(control->words + 2) : control->words + 1;

		for (uint32_t left = control->words[0]; left > 0; left--, pair += 2)
			pair[1] = property_lists[index].read(control->card, pair[0]);
		return true;
	}
	return false;
}

static void list_classes(const struct model *model, uint32_t *count, uint32_t *list)
{
	const uint32_t common[] = { 0xc361, 0x90f1, 0xa06c, 0x9067, 0x50a0 };

	*count = LENGTH(model->classes) + LENGTH(common);
	if (!list)
		return;
	memcpy(list, model->classes, sizeof model->classes);
	memcpy(list + LENGTH(model->classes), common, sizeof common);
}

/* A table of 512 rows, which are wider in later releases, and then two counts. */
static void list_multiprocessors(const struct control *control)
{
	const struct model *model = control->card->model;
	uint16_t *table = (uint16_t *)control->words, pairs = model->clusters * model->pairs_per_cluster;
	size_t width = control->size / sizeof *table / 512;

	for (uint16_t number = 0; number < 2 * pairs; number++) {
		uint16_t *row = table + number * width, pair = number / 2;

		row[0] = pair % model->clusters;
		row[1] = pair / model->clusters;
		row[2] = number % 2;
		row[3] = pair;
	}
	table[512 * width] = 2 * pairs;
	table[512 * width + 1] = pairs;
}

static bool answer_identity(const struct control *control)
{
	const struct card *card = control->card;
	const struct model *model = card->model;
	uint32_t *words = control->words;

	switch (control->command) {
	case 0x00800201: /* its classes, behind a pointer */
		list_classes(model, words, pointer_in(words + 2));
		break;
	case 0x00800292: /* its classes */
		list_classes(model, words, words + 1);
		break;
	case 0x00800280: /* how many subdevices it has */
	case 0x20800195: /* how many compute policies */
		words[0] = 1;
		break;
	case 0x00800289: /* how it is virtualised */
		words[0] = 0;
		break;
	case 0x20800110: /* its name */
		strcpy((char *)(words + 1), card->name);
		break;
	case 0x2080014a: /* its UUID */
		words[2] = write_uuid(card, words[1], words + 3);
		break;
	case 0x20800170: /* its engines: one for graphics, and two that copy */
		memcpy(words, (uint32_t[]){ 3, 1, 9, 10 }, 4 * sizeof *words);
		break;
	case 0x2080121b:
		list_multiprocessors(control);
		break;
	case 0x2080122a: /* which clusters it has */
		words[4] = (1u << model->clusters) - 1;
		break;
	case 0x2080122b: /* which pairs a cluster has */
		words[5] = (1u << model->pairs_per_cluster) - 1;
		break;
	case 0x20801701: /* its chip and revision */
		memcpy(words, (uint32_t[]){ model->architecture, model->implementation, 0xa1 }, 3 * sizeof *words);
		break;
	case 0x20801801: /* its PCI ids */
		words[0] = words[1] = model->pci_id << 16 | 0x10de;
		words[3] = model->pci_id;
		break;
	default:
		return false;
	}
	return true;
}

/* Only cards for data centres have ECC. Those from Ampere on remap rows, and older ones retire pages. */
static bool answer_memory_health(const struct control *control)
{
	enum { ENABLED_SCRUBBED_SUPPORTED = 0x010101, UNIT_WORDS = 10 };
	const struct card *card = control->card;
	bool remaps_rows = card->model->capability.major >= 8;
	uint32_t *words = control->words;

	if (card->model->gibibytes < 32)
		return false;
	switch (control->command) {
	case 0x2080012f: /* ECC in each unit, where older drivers count errors */
		for (uint32_t unit = 0; unit < control->size / 4 / UNIT_WORDS; unit++)
			words[unit * UNIT_WORDS] = ENABLED_SCRUBBED_SUPPORTED;
		words[2] = state(card, "ecc");
		return true;
	case 0x20803401: /* where newer ones do */
		words[8] = state(card, "ecc");
		return true;
	case 0x20801344: /* remapped rows */
		words[0] = 0;
		words[1] = state(card, "remap-failed") << 1 | state(card, "remap-pending");
		return remaps_rows;
	case 0x20801322: /* retired pages: a table, its length, and two flags */
		words[control->size / 4 - 1] = state(card, "retire-pending") ? 0x0201 : 0;
		return !remaps_rows;
	}
	return false;
}

static bool answer_use(const struct control *control)
{
	enum { NOT_STARTED = 1, IN_PROGRESS = 2 };
	const struct card *card = control->card;
	uint32_t *words = control->words;

	switch (control->command) {
	case 0x208001a3: /* its registration with the fabric */
		words[0] = state(card, "fabric");
		words[1] = state(card, "fabric-status");
		/* libcuda asks again at once, which would take a whole core. */
		if (words[0] == NOT_STARTED || words[0] == IN_PROGRESS)
			usleep(10000);
		return true;
	case 0x20800131: /* its compute mode */
		words[0] = state(card, "compute-mode");
		return true;
	case 0x2080018d: /* the processes that have an object of some class */
		words[3] = state(card, "holder");
		words[2] = words[3] != 0 && words[1] == card->model->classes[0];
		return true;
	case 0x2080018e: /* the memory of the first of some processes */
		*(uint64_t *)(words + 6) = (uint64_t)state(card, "holder-mib") << 20;
		return true;
	}
	return false;
}

/* Success and zeroes satisfy these. Most ask for capabilities. */
static const uint32_t trivial[] = {
	0x0080028e, 0x00800294, 0x00801301, 0x00801307, 0x00801401, 0x00801402, 0x00801701, 0x20800111, 0x20800119,
	0x20800123, 0x20800159, 0x2080018b, 0x20800406, 0x20801227, 0x20801230, 0x20801803, 0x2080182a,
	0x2080220c, 0x20802210, 0x20802a0a, 0x20803601, 0x20803801, 0x20808159, 0x503c0102,
};

enum rm_status control_card(const struct control *control)
{
	if (answer_property_list(control) || answer_identity(control) || answer_memory_health(control) || answer_use(control))
		return RM_OK;
	for (size_t index = 0; index < LENGTH(trivial); index++)
		if (trivial[index] == control->command)
			return RM_OK;
	return RM_NOT_SUPPORTED;
}
