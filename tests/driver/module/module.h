/* A stand-in for NVIDIA's kernel module, preloaded into every process of the test cluster.
 *
 * libcuda, NVML and nvidia-smi reach the module through open() and ioctl() alone, so with these two answered they run
 * on a machine without a GPU. That goes as far as listing and describing cards: there are no contexts and no memory.
 * docs/testing.md lists the faults that it plays. GPU_PREFLIGHT_TRACE=1 prints each request and its status.
 *
 * Numbers and layouts are the module's public interface. "RM" is its resource manager, whose objects take "controls".
 */
#pragma once
#include <stddef.h>

#include "node.h"

#pragma GCC visibility push(hidden)

enum rm_status {
	RM_OK = 0,
	RM_GPU_IS_LOST = 0x0f,
	RM_INVALID_ARGUMENT = 0x1f,
	RM_NO_MEMORY = 0x51,
	RM_NOT_SUPPORTED = 0x56,
	RM_OPERATING_SYSTEM = 0x59,
};

/* A descriptor stands for a card by its minor, or for one of these. */
enum { NO_DEVICE = -1, CONTROL_DEVICE = 255, UVM_DEVICE = 256 };

/* One control, with its parameters as 32-bit words. `card` is null if it is about the whole node. */
struct control {
	struct card *card;
	uint32_t command, *words, size;
};

int device_behind(int descriptor);
enum rm_status control_node(const struct control *control);
enum rm_status control_card(const struct control *control);
/* As text, or as 16 bytes if `flags` ask for that. Gives the length. */
uint32_t write_uuid(const struct card *card, uint32_t flags, void *to);

static inline uint32_t id_of(const struct card *card)
{
	return card->domain << 16 | card->bus << 8 | card->slot;
}

/* A pointer takes two words, and need not be aligned. */
static inline void *pointer_in(const uint32_t *words)
{
	return (void *)((uintptr_t)words[1] << 32 | words[0]);
}

#pragma GCC visibility pop
