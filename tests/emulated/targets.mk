# The kernel tests on processors that this machine need not have. Both targets want an x86-64 Debian
# host with these packages.
EMULATION_PACKAGES = gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user \
	bochs bochs-term bochsbios vgabios syslinux mtools cpio

# Every test that walks the tiers.
TIER_TESTS = $(basename $(notdir $(shell grep -l '"tiers.h"' tests/c/test_*.c)))

# $(call emulate,toolchain,emulator,tests)
define emulate
cmake -S . -B build/$1 -G Ninja --toolchain tests/emulated/$1.cmake -DWB_TESTS=ON -DWB_WERROR=ON
cmake --build build/$1 --target $3
tests/emulated/run_in_$2.sh build/$1/emulator $(addprefix build/$1/tests/c/,$3)
endef

.PHONY: test-arm test-avx512

test-arm:
	$(call emulate,aarch64,qemu,test_hash $(TIER_TESTS))

test-avx512:
	$(call emulate,bochs,bochs,$(TIER_TESTS))
