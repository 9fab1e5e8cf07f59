# The test cluster's driver: NVIDIA's own libraries over a stand-in for the kernel module, and doubles of both libraries.

# The branch that nodes get. With NVIDIA=none nothing proprietary is downloaded, and they get the doubles.
NVIDIA ?= 550
DOUBLES := $(LAB)/drivers/double
PROVISION_DRIVER := $(AS_ROOT) env $(if $(GPU_PREFLIGHT_CACHE),GPU_PREFLIGHT_CACHE="$(GPU_PREFLIGHT_CACHE)") tests/driver/provision

.PHONY: stage-driver real-driver test-drivers
stage-driver:
	@mkdir -p "$(LAB)/driver" "$(LAB)/lib" "$(DOUBLES)" "$(STAGE)/etc/lab"
	@$(CC) $(LAB_CFLAGS) -shared -fPIC tests/driver/module/*.c -o "$(LAB)/lib/stand-in.so"
	@echo /opt/lab/lib/stand-in.so >"$(STAGE)/etc/ld.so.preload"
	@$(CC) $(LAB_CFLAGS) -shared -fPIC -Wl,-soname,libcuda.so.1 tests/driver/double/cuda.c tests/driver/module/node.c -o "$(DOUBLES)/libcuda.so.1"
	@$(CC) $(LAB_CFLAGS) -shared -fPIC -Wl,-soname,libnvidia-ml.so.1 tests/driver/double/nvml.c tests/driver/module/node.c -o "$(DOUBLES)/libnvidia-ml.so.1"
	@$(CC) $(LAB_CFLAGS) tests/programs/which-gpu.c "$(DOUBLES)/libcuda.so.1" -o "$(LAB)/bin/which-gpu"
	@$(CC) $(LAB_CFLAGS) tests/programs/ask-nvml.c -o "$(LAB)/bin/ask-nvml"
	@# Each node has a /run of its own, where link-driver chooses its libraries.
	@ln -s /run/driver/lib/libcuda.so.1 /run/driver/lib/libnvidia-ml.so.1 "$(LAB)/driver"
	@ln -s /run/driver/lib/nvidia-smi "$(LAB)/bin"
	@if [ "$(NVIDIA)" != none ] && layer=$$($(PROVISION_DRIVER) $(NVIDIA)); then cp -R "$$layer/." "$(STAGE)"; else \
	  echo "Going on without NVIDIA's libraries: the nodes get doubles of them." >&2; \
	  echo 580.65.06 >"$(STAGE)/etc/lab/driver-version"; fi

# The demo can do without NVIDIA's libraries. The tests and the benchmarks cannot.
test bench test-matrix test-release: real-driver
real-driver: packages
	@$(PROVISION_DRIVER) $(NVIDIA) >/dev/null

# The driver's tests, with the branches that only Debian's oldest and its experimental release have.
test-drivers: stage real-driver
	GPU_PREFLIGHT_STAGE="$(STAGE)" $(CARGO) test --locked --test e2e -- --include-ignored driver::
