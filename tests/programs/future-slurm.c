/* Preloaded, it makes Slurm give an API version that no release has yet. */
long slurm_api_version(void)
{
	return 99L << 16;
}
