/* What the doubles of libcuda and NVML share: the table that load-driver writes, and the injected faults.
 *
 * Each line of /run/driver/faults is `CALL MINOR ACTION`, where CALL and MINOR may be `*`:
 *
 *   cuInit * error 802        the call returns that status
 *   nvmlInit * hang           or crash, or `sleep MILLISECONDS`
 *   CALL 1 value 3 4          the call reports those numbers, where it has any to report
 *
 * Each call is added to /run/driver/calls.
 */
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_GPUS = 16, MOST_VALUES = 8, NO_GPU = -1 };

struct gpu {
	int minor, major_capability, minor_capability, speed;
	char address[16], uuid[48], name[64];
};

static struct gpu gpus[MOST_GPUS];
static int gpu_count;
/* The numbers of the last `value` fault; zero without one. */
static _Thread_local long long values[MOST_VALUES];

static bool can_open(const char *path)
{
	return access(path, R_OK | W_OK) == 0;
}

/* Fills the table, in PCI order, with the GPUs that this process may open. False without a driver. */
static bool read_gpus(void)
{
	FILE *table = fopen("/run/driver/gpus", "re");
	struct gpu gpu;
	char node[32];

	if (!table)
		return false;
	gpu_count = 0;
	while (gpu_count < MOST_GPUS && fscanf(table, "%d %15s %47s %d.%d %d %63[^\n]", &gpu.minor, gpu.address, gpu.uuid,
					       &gpu.major_capability, &gpu.minor_capability, &gpu.speed, gpu.name) == 7) {
		snprintf(node, sizeof node, "/dev/nvidia%d", gpu.minor);
		if (can_open(node))
			gpus[gpu_count++] = gpu;
	}
	fclose(table);
	return can_open("/dev/nvidiactl");
}

static int act(const char *action, char *numbers)
{
	if (!strcmp(action, "error"))
		return atoi(numbers);
	if (!strcmp(action, "crash"))
		*(volatile char *)NULL = 0;
	if (!strcmp(action, "sleep"))
		usleep(1000 * atoi(numbers));
	while (!strcmp(action, "hang"))
		pause();
	for (int index = 0; !strcmp(action, "value") && index < MOST_VALUES; index++)
		values[index] = strtoll(numbers, &numbers, 10);
	return 0;
}

/* Logs a call and plays its faults. Gives the status to fail with, or 0. */
static int fault(const char *call, int minor)
{
	int log = open("/run/driver/calls", O_WRONLY | O_APPEND | O_CLOEXEC), status = 0, end;
	FILE *faults = fopen("/run/driver/faults", "re");
	char line[256], name[64], target[8], action[8];

	if (log >= 0) {
		dprintf(log, "%s %d\n", call, minor);
		close(log);
	}
	memset(values, 0, sizeof values);
	while (faults && !status && fgets(line, sizeof line, faults))
		if (sscanf(line, "%63s %7s %7s%n", name, target, action, &end) == 3 &&
		    (name[0] == '*' || !strcmp(name, call)) && (target[0] == '*' || atoi(target) == minor))
			status = act(action, line + end);
	if (faults)
		fclose(faults);
	return status;
}

#define PLAY_FAULTS(minor)                           \
	do {                                         \
		int status = fault(__func__, minor); \
		if (status)                          \
			return status;               \
	} while (0)
