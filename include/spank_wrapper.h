/* What bindgen reads. Slurm's own headers come from the system. */
#include <slurm/slurm_version.h>
#include <slurm/spank.h>
