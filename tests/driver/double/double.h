/* What the doubles of libcuda and NVML share. Like the real libraries, they open the devices through the stand-in. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../module/node.h"

/* Whether the path can be opened and leads to the module, which takes a request that no other device would. */
static bool opens(const char *path)
{
	int descriptor = open(path, O_RDWR | O_CLOEXEC);
	bool is_the_modules = descriptor >= 0 && ioctl(descriptor, _IO('F', 0), NULL) == 0;

	if (descriptor >= 0)
		close(descriptor);
	return is_the_modules;
}

/* Lists in PCI order the cards that this process can open, and gives their number. */
static int open_cards(struct card *opened[MOST_CARDS])
{
	int count = 0;
	char path[32];

	read_node();
	for (struct card *card = cards; card < cards + card_count; card++) {
		sprintf(path, "/dev/nvidia%u", card->minor);
		if (!opens(path))
			continue;
		int place = count++;

		for (; place > 0 && strcmp(opened[place - 1]->address, card->address) > 0; place--)
			opened[place] = opened[place - 1];
		opened[place] = card;
	}
	return count;
}
