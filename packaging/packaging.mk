PACKAGES := $(TARGET)/packages
EL8 := $(abspath $(TARGET)/el8)
MACHINE := $(shell uname -m)
CONDA_PLATFORM := linux-$(MACHINE:x86_64=64)

.PHONY: package el8
package: build
	@tests/cluster/need rpm binutils
	@rm -rf "$(PACKAGES)" && mkdir -p "$(PACKAGES)"
	@$(MAKE) --silent install PREFIX=/usr DESTDIR="$(PACKAGES)/tree"
	@packaging/build "$(PACKAGES)/tree" "$(PACKAGES)"

# The build and its packages for glibc 2.28, which EL8 has, linked with conda-forge's compiler and sysroot.
el8:
	test -d "$(EL8)/toolchain" || micromamba create --quiet --yes --prefix "$(EL8)/toolchain" --channel conda-forge \
	  gcc_impl_$(CONDA_PLATFORM) sysroot_$(CONDA_PLATFORM)=2.28
	RUSTFLAGS="-C linker=$(EL8)/toolchain/bin/$(MACHINE)-conda-linux-gnu-gcc" CARGO_TARGET_DIR="$(EL8)" $(MAKE) package
