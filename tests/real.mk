# The tests that need real frameworks, Jupyter and Apptainer. tests/real/fetch installs those once, outside the repository.

TO_RUN += libpython3-dev lmod python3-venv time

FETCH_REAL = $(AS_ROOT) env $(if $(GPU_PREFLIGHT_CACHE),GPU_PREFLIGHT_CACHE="$(GPU_PREFLIGHT_CACHE)") PATH="$$PATH" tests/real/fetch

.PHONY: real-packages test-real test-nvcc
real-packages: packages
	@$(FETCH_REAL)

# The part of test-real that needs only the two compilers.
test-nvcc: stage real-driver
	@$(FETCH_REAL) nvcc-12 nvcc-13
	GPU_PREFLIGHT_STAGE="$(STAGE)" $(CARGO) test --locked --test e2e -- --ignored real_software::nvcc_

test-real:: stage real-driver real-packages
	GPU_PREFLIGHT_STAGE="$(STAGE)" $(CARGO) test --locked --test e2e -- --ignored real_software::$(TESTS)
