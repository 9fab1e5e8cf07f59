# The tests that need real frameworks, Jupyter and Apptainer. tests/real/fetch installs those once, outside the repository.

TO_RUN += libpython3-dev lmod python3-venv time

.PHONY: real-packages test-real
real-packages: packages
	@$(AS_ROOT) env $(if $(GPU_PREFLIGHT_CACHE),GPU_PREFLIGHT_CACHE="$(GPU_PREFLIGHT_CACHE)") PATH="$$PATH" tests/real/fetch

test-real:: stage real-packages
	GPU_PREFLIGHT_STAGE="$(STAGE)" $(CARGO) test --locked --test e2e -- --ignored real_software::$(TESTS)
