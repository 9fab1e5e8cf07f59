# The targets that need the test cluster. Each installs the Debian packages that it lacks, after saying so.

STAGE := $(abspath $(TARGET)/stage)
LAB := $(STAGE)/opt/lab
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
LAB_CFLAGS := -O1 -Wall -Werror
TO_BUILD := build-essential libslurm-dev libclang-dev
TO_RUN := slurmd slurmctld slurm-client slurm-wlm-basic-plugins munge libpmix-dev rsyslog iproute2 procps rpm \
  openmpi-bin libopenmpi-dev mpich libmpich-dev

.PHONY: packages stage demo test lint bench
packages:
	@tests/cluster/need $(TO_BUILD) $(TO_RUN)

# What the cluster adds to its root: the product as `make install` leaves it, the simulated driver and the tools.
stage: packages
	@$(MAKE) --no-print-directory build
	@rm -rf "$(STAGE)"
	@$(MAKE) --silent install DESTDIR="$(STAGE)" PREFIX=/usr
	@install -D -t "$(LAB)/bin" tests/cluster/inside/*
	@$(MAKE) --no-print-directory stage-driver
	@$(CC) $(LAB_CFLAGS) tests/programs/send-packets.c -o "$(LAB)/bin/send-packets"
	@mpicc.openmpi $(LAB_CFLAGS) tests/programs/hello.c -o "$(LAB)/bin/hello-openmpi"
	@mpicc.mpich $(LAB_CFLAGS) tests/programs/hello.c -o "$(LAB)/bin/hello-mpich"
	@$(CC) $(LAB_CFLAGS) -shared -fPIC tests/programs/future-slurm.c -o "$(LAB)/lib/future-slurm.so"
	@$(CC) $(LAB_CFLAGS) -shared -fPIC tests/bench/stopwatch.c -o "$(LAB)/lib/stopwatch-before.so"
	@$(CC) $(LAB_CFLAGS) -shared -fPIC -DAFTER tests/bench/stopwatch.c -o "$(LAB)/lib/stopwatch-after.so"

demo: stage
	@$(AS_ROOT) tests/cluster/cluster "$(STAGE)" --site tests/demo demo

# TESTS narrows the run to the tests whose names hold that text.
test: stage
	@$(if $(AS_ROOT),sudo --validate || true)
	GPU_PREFLIGHT_STAGE="$(STAGE)" $(CARGO) test --locked --no-fail-fast -- $(TESTS)

lint:
	@tests/cluster/need $(TO_BUILD) shellcheck
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	grep -rlE '^#! ?/bin/(ba|busybox )?sh|^# shellcheck' .ci etc packaging tests --exclude='*.rs' | xargs shellcheck --external-sources

# BENCH names the benchmarks to run, if not all.
bench: stage
	@$(AS_ROOT) tests/bench/run "$(STAGE)" $(BENCH)
include tests/driver.mk
include tests/report.mk
include tests/mpi.mk
