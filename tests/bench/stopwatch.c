/* Two SPANK plugins, built from this file, that stand before and after gpu-preflight in plugstack.conf.
 * Each task prints how long our hook took, and how long /bin/true takes to run from the same place.
 * srun's own wall time swings by far more than either.
 */
#include <fcntl.h>
#include <glob.h>
#include <slurm/spank.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef AFTER
SPANK_PLUGIN(stopwatch_after, 1)
enum { IS_AFTER = 1 };
#else
SPANK_PLUGIN(stopwatch_before, 1)
enum { IS_AFTER = 0 };
#endif

static long long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static int start_watch(void)
{
	char now[32];

	snprintf(now, sizeof now, "%lld", microseconds());
	return setenv("STOPWATCH", now, 1);
}

/* Prints how long the program takes from its fork to its end, if it succeeds. Its own output is dropped. */
static void time_program(FILE *log, const char *label, char **words)
{
	long long start = microseconds();
	pid_t child = fork();
	int status = -1;

	if (!child) {
		dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
		execve(words[0], words, (char *[]){ NULL });
		_exit(1);
	}
	waitpid(child, &status, 0);
	if (status == 0)
		fprintf(log, "%s %lld\n", label, microseconds() - start);
}

static char *true_alone[] = { "/bin/true", NULL };

/* The job has all the node's GPUs. */
static void time_nvml_alone(FILE *log)
{
	char *words[40] = { "/opt/lab/bin/ask-nvml", "0" };
	glob_t folders;

	glob("/proc/driver/nvidia/gpus/*", 0, NULL, &folders);
	for (size_t index = 0; index < folders.gl_pathc; index++)
		words[2 + index] = strrchr(folders.gl_pathv[index], '/') + 1;
	time_program(log, "bare", words);
}

int slurm_spank_task_init(spank_t spank, int count, char **words)
{
	uint32_t step = 0;
	int task = 0;

	/* One task at a time, so that none is timed while it waits for another's core. */
	spank_get_item(spank, S_TASK_ID, &task);
	if (!IS_AFTER)
		usleep(12000 * task);
	if (IS_AFTER)
		printf("check %lld\n", microseconds() - atoll(getenv("STOPWATCH")));
	/* In turns, so that neither always gets the caches that the other has warmed. */
	spank_get_item(spank, S_JOB_STEPID, &step);
	if (step % 2 == IS_AFTER)
		time_program(stdout, "true", true_alone);
	fflush(stdout);
	return start_watch();
}

/* The two hooks alone would be Slurm's cost for an empty one. What lies between them is what ours adds. */
int slurm_spank_job_prolog(spank_t spank, int count, char **words)
{
	FILE *log = IS_AFTER ? fopen("/var/log/stopwatch", "a") : NULL;

	if (log) {
		fprintf(log, "prolog %lld\n", microseconds() - atoll(getenv("STOPWATCH")));
		/* Our child may still be ending, and would slow the next program down. */
		usleep(50000);
		time_nvml_alone(log);
		time_program(log, "start", true_alone);
		fclose(log);
	}
	return start_watch();
}

int slurm_spank_task_exit(spank_t spank, int count, char **words)
{
	FILE *log = IS_AFTER ? fopen("/var/log/stopwatch-exit", "a") : NULL;

	if (log) {
		fprintf(log, "exit %lld\n", microseconds() - atoll(getenv("STOPWATCH")));
		fclose(log);
	}
	return start_watch();
}
