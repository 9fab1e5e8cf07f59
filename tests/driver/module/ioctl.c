/* ioctl() on an open device: the handshake, the list of cards, and RM's objects. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "module.h"

enum request {
	FREE = 0x29,
	CONTROL = 0x2a,
	ALLOCATE = 0x2b,
	LIST_CARDS = 200,
	WHY_OPEN_FAILED = 209,
	CHECK_VERSION = 210,
	INDIRECT = 211,
	WAIT_FOR_OPEN = 218,
};

/* All that is remembered of an object is the card that it belongs to. */
static struct object {
	uint32_t client, handle;
	struct card *card;
} objects[4096];
static unsigned object_count;
static pthread_mutex_t objects_lock = PTHREAD_MUTEX_INITIALIZER;

static void trace(const char *what, uint32_t number, uint32_t size, uint32_t status)
{
	if (getenv("GPU_PREFLIGHT_TRACE"))
		dprintf(STDERR_FILENO, "%s %#x, %u bytes: %#x\n", what, number, size, status);
}

static struct card *card_of(uint32_t client, uint32_t handle)
{
	struct card *card = NULL;

	pthread_mutex_lock(&objects_lock);
	for (struct object *object = objects; object < objects + object_count; object++)
		if (object->client == client && object->handle == handle)
			card = object->card;
	pthread_mutex_unlock(&objects_lock);
	return card;
}

struct allocation {
	uint32_t client, parent, handle, class, parameters[2];
};

static enum rm_status allocate(struct allocation *request)
{
	enum { DEVICE_CLASS = 0x80, COUNTERS_CLASS = 0xde, FIRST_HANDLE = 0xc1d00001 };
	struct card *card = card_of(request->client, request->parent);

	/* Refused this page of counters, NVML asks with controls, which can be answered. Later libcudas need it. */
	if (request->class == COUNTERS_CLASS && atoi(module_version) <= 550)
		return RM_NOT_SUPPORTED;
	if (request->class == DEVICE_CLASS) {
		uint32_t instance = *(uint32_t *)pointer_in(request->parameters);

		if (instance >= card_count)
			return RM_INVALID_ARGUMENT;
		card = &cards[instance];
	}
	pthread_mutex_lock(&objects_lock);
	bool has_room = object_count < LENGTH(objects);

	if (has_room) {
		request->handle = request->handle ? request->handle : FIRST_HANDLE + object_count;
		objects[object_count++] = (struct object){ request->client, request->handle, card };
	}
	pthread_mutex_unlock(&objects_lock);
	return has_room ? RM_OK : RM_NO_MEMORY;
}

struct control_request {
	uint32_t client, object, command, flags, parameters[2], size, status;
};

static enum rm_status control(const struct control_request *request)
{
	struct card *card = card_of(request->client, request->object);
	struct control control = { card, request->command, pointer_in(request->parameters), request->size };

	if (!card)
		return control_node(&control);
	if (state(card, "crash"))
		raise(SIGSEGV);
	return state(card, "lost") ? RM_GPU_IS_LOST : control_card(&control);
}

/* The list has room for MOST_CARDS. Before 460 a row was two words longer, which moved the id and the minor. */
static void list_cards(uint32_t *list, size_t size)
{
	enum { USUAL_ROW = 18, NVIDIA = 0x10de };
	size_t row_words = size / sizeof *list / MOST_CARDS;
	bool is_old = row_words > USUAL_ROW;

	memset(list, 0, size);
	for (struct card *card = cards; card < cards + card_count; card++, list += row_words) {
		list[0] = true;
		list[1] = card->domain;
		list[2] = card->slot << 8 | card->bus;
		list[3] = card->model->pci_id << 16 | NVIDIA;
		list[is_old ? 5 : 4] = id_of(card);
		list[is_old ? 16 : 14] = card->minor;
	}
}

struct version_check {
	uint32_t kind, is_recognised;
	char version[64];
};

/* NVML must have the module's very version. libcuda asks only for the same branch, or just what the version is. */
static int check_version(struct version_check *check)
{
	enum { SAME_BRANCH = '1', QUESTION = '2' };
	bool fits = check->kind == SAME_BRANCH ? atoi(check->version) == atoi(module_version) :
						 !strcmp(check->version, module_version);

	check->is_recognised = true;
	if (check->kind == QUESTION || !fits)
		strcpy(check->version, module_version);
	return check->kind == QUESTION || fits ? 0 : EINVAL;
}

/* CUDA passes over a card that fails with the usual status, and gives up on all of them at any other. */
static uint32_t why_dead(void)
{
	long injected = state(NULL, "dead-status");

	return injected ? injected : RM_OPERATING_SYSTEM;
}

/* Gives an errno. RM's own status is a field of the request. */
static int answer(enum request request, uint32_t *words, size_t size)
{
	if (request == INDIRECT)
		return answer(words[0], pointer_in(words + 2), words[1]);
	if (request == CHECK_VERSION)
		return check_version((void *)words);

	if (request == CONTROL) {
		struct control_request *asked = (void *)words;

		asked->status = control(asked);
		trace("control", asked->command, asked->size, asked->status);
	} else if (request == ALLOCATE) {
		/* The request has grown twice. In the largest form, padding follows the status. */
		uint32_t *status = words + size / 4 - (size == 48 ? 2 : 1);

		*status = allocate((void *)words);
		trace("allocate", words[3], size, *status);
	} else if (request == FREE) {
		words[3] = RM_OK;
	} else if (request == LIST_CARDS) {
		list_cards(words, size);
	} else if (request == WHY_OPEN_FAILED) {
		words[2] = why_dead();
	} else {
		/* The callers of all others have set the status to success already. */
		trace("request", request, size, RM_OK);
	}
	return 0;
}

static int answer_for(int device, unsigned long request, uint32_t *words)
{
	read_node();
	struct card *card = card_with_minor(device);

	if (!card || !state(card, "dead"))
		return answer(_IOC_NR(request), words, _IOC_SIZE(request));
	if (_IOC_NR(request) != WAIT_FOR_OPEN)
		return EIO;
	words[0] = -EIO;
	words[1] = why_dead();
	return 0;
}

int ioctl(int descriptor, unsigned long request, ...)
{
	va_list arguments;

	va_start(arguments, request);
	void *argument = va_arg(arguments, void *);
	va_end(arguments);
	int device = device_behind(descriptor);

	if (device == NO_DEVICE)
		return syscall(SYS_ioctl, descriptor, request, argument);
	int error = device == UVM_DEVICE ? 0 : answer_for(device, request, argument);

	if (error)
		errno = error;
	return error ? -1 : 0;
}
