/* The simulated node, as the stand-in for the kernel module and the doubles both see it. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* All of this is loaded into every process of the cluster, and must take over nothing but open and ioctl. */
#pragma GCC visibility push(hidden)

#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { MOST_CARDS = 32 };

struct model {
	/* A word of the card's name. */
	const char *word;
	uint32_t pci_id, gibibytes, clusters, pairs_per_cluster;
	struct { uint32_t major, minor; } capability;
	/* The driver's own numbers for the chip, and for the classes of its engines. */
	uint32_t architecture, implementation, sm_version, classes[3];
};

struct card {
	uint32_t minor, domain, bus, slot;
	char name[64], uuid[48], address[16];
	const struct model *model;
	/* This process has opened it. */
	bool is_open;
};

/* In the order of their minors, which is the one in which the module found them. */
extern struct card cards[MOST_CARDS];
extern unsigned card_count;
extern char module_version[64];

/* Fills in the three above, from the files that load-driver has made. Only the first call does anything. */
void read_node(void);
struct card *card_with_minor(unsigned minor);
void uuid_bytes(const struct card *card, uint8_t bytes[16]);

/* The number that /run/driver/state now gives `name` for the card, or for the node if there is no card. Otherwise 0. */
long state(const struct card *card, const char *name);

#pragma GCC visibility pop
