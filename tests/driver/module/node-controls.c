/* The controls about the driver, and those that name a card by its id. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "module.h"

enum command {
	VERSION_BY_POINTER = 0x101,
	FABRIC_STATUS = 0x136,
	VERSION = 0x13e,
	ATTACHED_IDS = 0x201,
	OLD_ID_INFO = 0x202,
	ID_INFO = 0x205,
	PROBED_IDS = 0x214,
	PCI_INFO = 0x21b,
	UUID_OF_ID = 0x275,
	ACTIVE_DEVICES = 0x288,
	ADDRESS_SPACE = 0xd01,
};

/* Success and zeroes satisfy these. Attaching is among them, since it is open() that attaches. */
static const uint32_t trivial[] = { 0x215, 0x216, 0x279, 0x27b, 0x289, 0x290, 0xa04, 0xd04, 0xcb330101 };

enum { NO_ID = 0xffffffff };

uint32_t write_uuid(const struct card *card, uint32_t flags, void *to)
{
	enum { AS_BYTES = 2 };

	if (flags & AS_BYTES) {
		uuid_bytes(card, to);
		return 16;
	}
	strcpy(to, card->uuid);
	return strlen(card->uuid) + 1;
}

static bool is_attached(const struct card *card)
{
	return card->is_open && !state(card, "dead");
}

static void list_ids(const struct control *control)
{
	uint32_t *next = control->words;

	memset(next, 0xff, control->size);
	for (struct card *card = cards; card < cards + card_count; card++)
		if (control->command == PROBED_IDS || is_attached(card))
			*next++ = id_of(card);
}

/* What CUDA can use: whole cards, and MIG instances, of which the stand-in has none. */
static void list_active_devices(uint32_t *words)
{
	struct device { uint32_t id, gpu_instance, compute_instance; } *devices = (void *)(words + 1);

	words[0] = 0;
	for (struct card *card = cards; card < cards + card_count; card++)
		if (is_attached(card) && !state(card, "mig"))
			devices[words[0]++] = (struct device){ id_of(card), NO_ID, NO_ID };
}

static enum rm_status describe_card(enum command command, uint32_t *words)
{
	struct card *card = cards;

	while (card < cards + card_count && id_of(card) != words[0])
		card++;
	if (card == cards + card_count)
		return RM_INVALID_ARGUMENT;

	if (command == PCI_INFO) {
		words[1] = card->domain;
		words[2] = card->slot << 16 | card->bus;
	} else if (command == UUID_OF_ID) {
		words[66] = write_uuid(card, words[1], words + 2);
	} else {
		/* The instance is the number by which the card's object is asked for. */
		uint32_t instance = card - cards, head[] = { 0, instance, 0 }, tail[] = { id_of(card), instance, NO_ID };

		memcpy(words + 1, head, sizeof head);
		memcpy(words + (command == OLD_ID_INFO ? 7 : 5), tail, sizeof tail);
	}
	return RM_OK;
}

/* For a node of A100s. Without an injected value it has no NVSwitch. */
static uint32_t fabric_status(void)
{
	enum { NO_SWITCH = 1, IN_PROGRESS = 3 };
	long status = state(NULL, "fabric-manager");

	/* libcuda asks again at once, which would take a whole core. */
	if (status == IN_PROGRESS)
		usleep(10000);
	return status ? status : NO_SWITCH;
}

enum rm_status control_node(const struct control *control)
{
	enum { REGISTERS = 3 };
	uint32_t *words = control->words;

	switch (control->command) {
	case VERSION_BY_POINTER:
		words[0] = sizeof module_version;
		for (int text = 0; text < 3 && pointer_in(words + 2 + 2 * text); text++)
			strcpy(pointer_in(words + 2 + 2 * text), module_version);
		return RM_OK;
	case VERSION:
		for (int text = 0; text < 3; text++)
			strcpy((char *)words + 256 * text, module_version);
		return RM_OK;
	case FABRIC_STATUS:
		words[0] = fabric_status();
		return RM_OK;
	case ATTACHED_IDS:
	case PROBED_IDS:
		list_ids(control);
		return RM_OK;
	case ACTIVE_DEVICES:
		list_active_devices(words);
		return RM_OK;
	case OLD_ID_INFO:
	case ID_INFO:
	case PCI_INFO:
	case UUID_OF_ID:
		return describe_card(control->command, words);
	case ADDRESS_SPACE:
		words[2] = REGISTERS;
		return RM_OK;
	}
	for (size_t index = 0; index < LENGTH(trivial); index++)
		if (trivial[index] == control->command)
			return RM_OK;
	return RM_NOT_SUPPORTED;
}
