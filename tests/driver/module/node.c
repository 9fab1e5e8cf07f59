/* Reads the simulated node's cards, and the faults that a test has injected. */
#include "node.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct model models[] = {
	{ "V100", 0x1db5, 32, 6, 7, { 7, 0 }, 0x140, 0, 0x701, { 0xc3c0, 0xc3b5, 0xc36f } },
	{ "T400", 0x1fb2, 2, 1, 3, { 7, 5 }, 0x160, 7, 0x705, { 0xc5c0, 0xc5b5, 0xc46f } },
	{ "GeForce", 0x2204, 24, 7, 6, { 8, 6 }, 0x170, 2, 0x806, { 0xc7c0, 0xc7b5, 0xc56f } },
	{ "H100", 0x2330, 80, 8, 8, { 9, 0 }, 0x180, 0, 0x900, { 0xcbc0, 0xc8b5, 0xc86f } },
	/* The A100, and any card with another name. */
	{ "", 0x20b2, 80, 7, 8, { 8, 0 }, 0x170, 0, 0x802, { 0xc6c0, 0xc6b5, 0xc56f } },
};

struct card cards[MOST_CARDS];
unsigned card_count;
char module_version[64];

/* Copies what follows "KEY:" on a line of the file. */
static bool field(const char *path, const char *key, char *value, size_t size)
{
	FILE *file = fopen(path, "re");
	char line[256];
	bool is_found = false;

	while (file && !is_found && fgets(line, sizeof line, file)) {
		is_found = !strncmp(line, key, strlen(key));
		char *start = line + strlen(key);

		if (is_found) {
			start += strspn(start, ": \t");
			snprintf(value, size, "%.*s", (int)strcspn(start, "\n"), start);
		}
	}
	if (file)
		fclose(file);
	return is_found;
}

static void add_card(const char *address)
{
	struct card card = { .model = models };
	char path[320], minor[8];

	snprintf(path, sizeof path, "/proc/driver/nvidia/gpus/%s/information", address);
	if (sscanf(address, "%x:%x:%x", &card.domain, &card.bus, &card.slot) != 3 ||
	    !field(path, "Device Minor", minor, sizeof minor))
		return;
	card.minor = atoi(minor);
	field(path, "Bus Location", card.address, sizeof card.address);
	field(path, "GPU UUID", card.uuid, sizeof card.uuid);
	field(path, "Model", card.name, sizeof card.name);
	while (!strstr(card.name, card.model->word))
		card.model++;

	unsigned place = card_count++;

	for (; place > 0 && cards[place - 1].minor > card.minor; place--)
		cards[place] = cards[place - 1];
	cards[place] = card;
}

static void read_files(void)
{
	DIR *folder = opendir("/proc/driver/nvidia/gpus");

	field("/sys/module/nvidia/version", "", module_version, sizeof module_version);
	if (!folder)
		return;
	for (struct dirent *entry; card_count < MOST_CARDS && (entry = readdir(folder));)
		add_card(entry->d_name);
	closedir(folder);
}

void read_node(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_files);
}

struct card *card_with_minor(unsigned minor)
{
	for (unsigned index = 0; index < card_count; index++)
		if (cards[index].minor == minor)
			return &cards[index];
	return NULL;
}

void uuid_bytes(const struct card *card, uint8_t bytes[16])
{
	const char *text = card->uuid + strlen("GPU-");

	for (int index = 0; index < 16; index++) {
		text += strspn(text, "-");
		bytes[index] = strtoul((char[]){ text[0], text[1], 0 }, NULL, 16);
		text += 2;
	}
}

long state(const struct card *card, const char *name)
{
	FILE *file = fopen("/run/driver/state", "re");
	char line[128], whose[16], what[32];
	long result = 0, number;

	if (!file)
		return 0;
	while (fgets(line, sizeof line, file)) {
		if (sscanf(line, "%15s %31s %ld", whose, what, &number) != 3 || strcmp(what, name))
			continue;
		if (!strcmp(whose, "*") || (card && strtoul(whose, NULL, 10) == card->minor))
			result = number;
	}
	fclose(file);
	return result;
}
