# The slow checks that come before a release.

.PHONY: test-matrix test-release
# One build on each Slurm release, with cgroup v1 and v2. TESTS names the tests to run, if not the usual ones.
test-matrix: stage-mpi report-packages
	GPU_PREFLIGHT_STAGE="$(STAGE)" GPU_PREFLIGHT_MATRIX="$(TESTS)" $(CARGO) test --locked --test e2e -- \
	  --ignored matrix::

# The load test, and the ways to install that need a build of their own. They use what is committed.
test-release: stage el8
	GPU_PREFLIGHT_STAGE="$(STAGE)" $(CARGO) test --locked --test e2e -- --ignored --test-threads=1 load:: packages::
