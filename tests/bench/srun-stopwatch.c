/* Two SPANK plugins, built from this file, that stand before and after gpu-preflight in plugstack.conf.
 * srun prints how long our first hook took, which is all that we add to its start.
 */
#include <slurm/spank.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifdef AFTER
SPANK_PLUGIN(srun_stopwatch_after, 1)
#else
SPANK_PLUGIN(srun_stopwatch_before, 1)
#endif

int slurm_spank_init(spank_t spank, int count, char **words)
{
	struct timespec clock;
	char now[32];

	if (spank_context() != S_CTX_LOCAL)
		return 0;
	clock_gettime(CLOCK_MONOTONIC, &clock);
	snprintf(now, sizeof now, "%lld", clock.tv_sec * 1000000LL + clock.tv_nsec / 1000);
#ifdef AFTER
	printf("srun %lld\n", atoll(now) - atoll(getenv("SRUN_STOPWATCH")));
	fflush(stdout);
#endif
	return setenv("SRUN_STOPWATCH", now, 1);
}
