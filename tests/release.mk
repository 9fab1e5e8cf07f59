# The slow checks that come before a release.

.PHONY: test-matrix test-release
# One build on each Slurm release, with cgroup v1 and v2. TESTS narrows it; v2 is emulated, and takes hours in full.
test-matrix: stage
	GPU_PREFLIGHT_STAGE="$(STAGE)" GPU_PREFLIGHT_MATRIX="$(TESTS)" $(CARGO) test --locked --test e2e -- \
	  --ignored --test-threads=1 releases::matrix

# The load test, and the ways to install that need a build of their own. They use what is committed.
test-release: stage el8
	GPU_PREFLIGHT_STAGE="$(STAGE)" $(CARGO) test --locked --test e2e -- --ignored load:: packages::
