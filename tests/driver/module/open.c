/* open() for /dev/nvidia*. The kernel still decides who may open a node, by its mode and by the device cgroup. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "module.h"

/* An open device is a file in memory, and its name tells which. That survives dup and exec. */
#define NAME "simulated-nvidia-"

enum { NVIDIA_MAJOR = 195, UVM_MAJOR = 510, MAPPABLE_BYTES = 16 << 20 };

static int kernel_open(const char *path, int flags, mode_t mode)
{
	return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

static int device_at(const char *path, int flags)
{
	struct stat status;

	if (strncmp(path, "/dev/nvidia", strlen("/dev/nvidia")) || (flags & O_PATH))
		return NO_DEVICE;
	if (stat(path, &status) != 0 || !S_ISCHR(status.st_mode))
		return NO_DEVICE;
	if (major(status.st_rdev) == UVM_MAJOR)
		return UVM_DEVICE;
	return major(status.st_rdev) == NVIDIA_MAJOR ? (int)minor(status.st_rdev) : NO_DEVICE;
}

int device_behind(int descriptor)
{
	static const char prefix[] = "/memfd:" NAME;
	char path[32], target[64] = { 0 };
	int old_errno = errno;

	sprintf(path, "/proc/self/fd/%d", descriptor);
	bool is_ours = readlink(path, target, sizeof target - 1) > 0 && !strncmp(target, prefix, strlen(prefix));

	errno = old_errno;
	return is_ours ? atoi(target + strlen(prefix)) : NO_DEVICE;
}

static void log_open(const struct card *card)
{
	int log = kernel_open("/run/driver/opens", O_WRONLY | O_APPEND | O_CLOEXEC, 0);

	if (log < 0)
		return;
	dprintf(log, "opened /dev/nvidia%u: %s, uid %u\n", card->minor, program_invocation_short_name, geteuid());
	close(log);
}

/* The first open is what initialises a card. Gives an errno. */
static int start_card(struct card *card, int flags)
{
	if (!card)
		return ENODEV;
	log_open(card);
	while (state(card, "hang"))
		usleep(100000);
	if (!card->is_open)
		usleep(1000 * state(card, "wake-ms"));
	card->is_open = true;
	/* From 550 on, whoever does not wait learns of a failure through ioctl. */
	bool reports_later = (flags & O_NONBLOCK) && atoi(module_version) >= 550;

	return state(card, "dead") && !reports_later ? EIO : 0;
}

static int open_device(const char *path, int device, int flags)
{
	char name[32];

	if (faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS) != 0)
		return -1;
	read_node();
	int error = !*module_version ? ENXIO : device < CONTROL_DEVICE ? start_card(card_with_minor(device), flags) : 0;

	if (error) {
		errno = error;
		return -1;
	}
	sprintf(name, NAME "%d", device);
	int descriptor = memfd_create(name, flags & O_CLOEXEC ? MFD_CLOEXEC : 0);

	/* The libraries map the card's registers, and are content with zeroes. */
	return descriptor < 0 || ftruncate(descriptor, MAPPABLE_BYTES) != 0 ? -1 : descriptor;
}

int open(const char *path, int flags, ...)
{
	va_list arguments;

	va_start(arguments, flags);
	mode_t mode = va_arg(arguments, mode_t);
	va_end(arguments);
	int device = device_at(path, flags);

	return device == NO_DEVICE ? kernel_open(path, flags, mode) : open_device(path, device, flags);
}

__attribute__((alias("open"))) int open64(const char *path, int flags, ...);
