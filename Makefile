# Each target sets up what it needs, inside this folder where it can: .venv and build/.
PYTHON ?= python3
VENV ?= .venv
WERROR ?= OFF
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
WEIGHTBOX_LLAMA_CPP ?= $(CURDIR)/build/llama.cpp

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export PYTHONPATH := $(CURDIR)/python
export WEIGHTBOX_LLAMA_CPP

NEED := .ci/need
CONFIGURE := $(BIN)/cmake -S . -G Ninja --log-level=WARNING -DWB_WERROR=$(WERROR)
BUILD := $(BIN)/cmake --build
CTEST := $(BIN)/ctest -j $(JOBS) --output-on-failure --no-tests=error --timeout 600 --test-dir
C_FILES = $(shell find csrc bindings tests examples benchmarks -name '*.[ch]')

.PHONY: packaging help demo test test-arm test-avx512 interop bench lint format clean configure extension lua-headers
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 16

demo: extension ## Walk through the main job on a small model
	@$(BIN)/python examples/demo.py

test: $(VENV)/.has-test built ## The C, Python and Lua tests
	@$(NEED) 'ldconfig -p | grep libzstd.so.1 || ls /usr/lib/*/libzstd.so.1' libzstd1
	$(CTEST) build/dev
	$(BIN)/pytest -q tests/python

# Every test that walks the tiers runs on both emulators. They need an x86-64 Debian host.
TIER_TESTS = $(basename $(notdir $(shell grep -l '"tiers.h"' tests/c/test_*.c)))

# $(call emulate,toolchain,emulator,tests)
define emulate
@$(CONFIGURE) -B build/$1 -DWB_TESTS=ON --toolchain tests/emulated/$1.cmake
$(BUILD) build/$1 -j $(JOBS) --target $3
tests/emulated/run_in_$2.sh build/$1/emulator $(addprefix build/$1/tests/c/,$3)
endef

test-arm: $(VENV)/.has-build ## The kernel and hash tests on an emulated Arm processor
	@$(NEED) 'echo "#include <stdio.h>" | aarch64-linux-gnu-gcc -E - && qemu-aarch64 --version' \
		gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
	$(call emulate,aarch64,qemu,test_hash $(TIER_TESTS))

BOCHS = bochs bochs-term bochsbios vgabios syslinux mtools cpio
test-avx512: $(VENV)/.has-build ## The kernel tests on an emulated processor with AVX-512
	@$(NEED) 'dpkg -s $(BOCHS) && apt-cache show linux-image-cloud-amd64' $(BOCHS)
	$(call emulate,bochs,bochs,$(TIER_TESTS))

# Nothing here is optimised, which would take several times as long.
.PHONY: portable macos test-musl
UNOPTIMISED = -DCMAKE_BUILD_TYPE=None
portable: macos test-musl ## Compile and link for macOS, and run the C tests against musl

macos: export ZIG_GLOBAL_CACHE_DIR = $(CURDIR)/build/zig
macos: export ZIG_LOCAL_CACHE_DIR = $(CURDIR)/build/zig
macos: $(VENV)/.has-portable lua-headers
	@set -e; for processor in aarch64 x86_64; do \
		$(CONFIGURE) -B build/macos-$$processor $(UNOPTIMISED) --toolchain tests/portable/macos.cmake \
			-DCMAKE_SYSTEM_PROCESSOR=$$processor -DZIG=$$(echo $(BIN)/../lib/*/site-packages/ziglang/zig); \
		$(BUILD) build/macos-$$processor -j $(JOBS); \
	done

# These fail or cut off each call in turn, which takes minutes. SKIPPED_ON_MUSL= runs them too.
SKIPPED_ON_MUSL ?= test_api test_crash test_crash_writes
MUSL_TESTS = $(filter-out $(SKIPPED_ON_MUSL),$(basename $(notdir $(wildcard tests/c/test_*.c))))
test-musl: $(VENV)/.has-build
	@$(NEED) 'musl-gcc --version && ls /usr/lib/*/libzstd.so.1' musl-tools libzstd1
	@$(CONFIGURE) -B build/musl $(UNOPTIMISED) --toolchain tests/portable/musl.cmake \
		-DWB_TESTS=ON -DWB_LUA=OFF
	$(BUILD) build/musl -j $(JOBS) --target $(MUSL_TESTS)
	$(CTEST) build/musl -R "^($$(echo $(MUSL_TESTS) | tr ' ' '|'))$$"

.PHONY: sanitize fuzz fuzz-corpus fuzzers coverage clang
CLANG = -DCMAKE_C_COMPILER=clang-14
clang:
	@$(NEED) 'ls $$(clang-14 -print-runtime-dir)/libclang_rt.tsan*' clang-14 libclang-rt-14-dev

# The second build is also where clang's warnings show. Its ThreadSanitizer cannot start under the
# widest address randomisation, so that is turned off where the system allows.
sanitize: $(VENV)/.has-build lua-headers clang ## The C and Lua tests under ASan, UBSan and TSan
	@$(CONFIGURE) -B build/asan -DWB_TESTS=ON -DWB_LIBRARY=OFF -DWB_SANITIZE=address,undefined
	$(BUILD) build/asan -j $(JOBS)
	$(CTEST) build/asan
	@$(CONFIGURE) -B build/tsan -DWB_TESTS=ON -DWB_SANITIZE=thread $(CLANG)
	$(BUILD) build/tsan -j $(JOBS) --target test_threads
	$$(setarch -R true 2>/dev/null && echo setarch -R) build/tsan/tests/c/test_threads

FUZZERS ?= json pickle pytorch safetensors gguf hk p64 lineage folder family tokenizer packed calibration
SECONDS_EACH ?= 600
fuzz: fuzzers ## Fuzz each parser for SECONDS_EACH; FUZZERS="hk p64" picks some
	tests/fuzz/run.sh build/fuzz $(SECONDS_EACH) $(FUZZERS)

fuzz-corpus: fuzzers ## Shrink what the fuzzers found into the corpus that the tests replay
	tests/fuzz/run.sh build/fuzz 0 $(FUZZERS)

fuzzers: $(VENV)/.has-test clang extension
	@$(CONFIGURE) -B build/fuzz -DWB_TESTS=ON -DWB_LUA=OFF $(CLANG) \
		-DWB_SANITIZE=address,undefined,fuzzer-no-link \
		-DCMAKE_C_FLAGS=-fsanitize-coverage-ignorelist=$(CURDIR)/tests/fuzz/unguided.txt
	$(BUILD) build/fuzz -j $(JOBS) --target fuzzers
	$(BUILD) build/dev --target blind_core
	tar -xf tests/fuzz/corpus.tar.xz -C build/fuzz
	$(BIN)/python tests/fuzz/make_seeds.py build/dev/tests/fuzz/libblind_core.so build/fuzz/corpus

# The package is copied, so that the extension in python/ stays the fast one.
COVERAGE = $(CURDIR)/build/coverage
coverage: export LLVM_PROFILE_FILE = $(COVERAGE)/profiles/%m.profraw
coverage: $(VENV)/.has-test lua-headers clang ## The core's line coverage over `make test`
	@$(NEED) 'llvm-cov-14 --version' llvm-14
	@rm -rf $(COVERAGE)/profiles && mkdir -p $(COVERAGE)
	@tar -c --exclude='*.so' python/weightbox | tar -x -C $(COVERAGE)
	@$(CONFIGURE) -B $(COVERAGE) -DWB_TESTS=ON -DWB_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python \
		-DWB_PYTHON_PACKAGE=$(COVERAGE)/python/weightbox $(CLANG) -DCMAKE_C_FLAGS_RELEASE=-O1 \
		-DCMAKE_C_FLAGS='-fprofile-instr-generate -fcoverage-mapping'
	$(BUILD) $(COVERAGE) -j $(JOBS)
	$(CTEST) $(COVERAGE)
	PYTHONPATH=$(COVERAGE)/python $(BIN)/pytest -q tests/python
	@llvm-profdata-14 merge -failure-mode=all -o $(COVERAGE)/all.profdata $(COVERAGE)/profiles
	@llvm-cov-14 report -instr-profile=$(COVERAGE)/all.profdata $(COVERAGE)/libweightbox.so csrc \
		| awk '$$10 ~ /%/ { printf "%7s of %5d lines  %s\n", $$10, $$8, $$1 }' | sort -rn \
		| awk '/TOTAL/ { total = $$0; next } 1; END { print total }'

interop: peers built ## The tests against real peers and real models
	$(BIN)/pytest -q --durations=10 tests/interop

# pip builds the extension twice, and ccache makes the second time short.
packaging: installers built ## Install the wheel, the rock and the C library, and use them
	PATH=/usr/lib/ccache:$$PATH CCACHE_DIR=$(CURDIR)/build/ccache \
		$(BIN)/pytest -q -rP --durations=6 tests/packaging

installers: $(VENV)/.has-packaging
	@$(NEED) 'luarocks --version && pkg-config --version && ccache -V' luarocks pkg-config ccache

TEXTS = fortunes jargon-text perl-doc python3
bench: peers extension ## Our figures beside the peers'; TOPICS="decode files" picks some
	$(if $(filter quality,$(TOPICS)),@$(NEED) 'dpkg -s $(TEXTS)' $(TEXTS))
	$(BIN)/python benchmarks/run.py $(TOPICS)

# One file a process, or the analyzer misreads va_start. A tenth of its usual search is enough for
# functions this short.
TIDY = clang-tidy-14 --quiet -p build/dev \
	$(addprefix --extra-arg=,-Xclang -analyzer-config -Xclang max-nodes=20000)

lint: $(VENV)/.has-lint configure ## Formatters, linters and the type checker
	@$(NEED) 'clang-format-14 --version && clang-tidy-14 --version && luacheck --version' \
		clang-format-14 clang-tidy-14 lua-check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict python
	luacheck -q .
	@clang-format-14 --dry-run -Werror $(C_FILES)
	@echo $(filter %.c,$(C_FILES)) | xargs -n 1 -P $(JOBS) $(TIDY) 2>build/clang-tidy.log

format: $(VENV)/.has-lint ## Reformat the C and the Python
	$(BIN)/ruff format .
	@clang-format-14 -i $(C_FILES)

clean: ## Remove what was built, and keep the environment
	rm -rf build dist python/weightbox/*.so python/*.egg-info

DEV = $(CONFIGURE) -B build/dev -DWB_TESTS=ON -DWB_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python

configure: $(VENV)/.has-build lua-headers
	@$(DEV) -DWB_LUA=ON

built: configure
	$(BUILD) build/dev -j $(JOBS)

environment: peers installers $(VENV)/.has-lint $(VENV)/.has-portable

extension: $(VENV)/.has-build
	@$(DEV) -DWB_LUA=OFF
	@$(BUILD) build/dev --target _core

lua-headers:
	@$(NEED) 'lua5.4 -v && ls /usr/include/lua5.4/lua.h' lua5.4 liblua5.4-dev

# pip reads pyproject.toml's dependency groups from 25.1 on.
$(VENV)/.has-pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q 'pip>=25.1'
	@touch $@

$(VENV)/.has-%: pyproject.toml $(VENV)/.has-pip
	$(BIN)/pip install -q --group $*
	@touch $@

# hknt serves only as an oracle for files, which needs none of its dependencies.
.PHONY: peers installers built environment
peers: $(VENV)/.has-interop build/packers/.installed $(WEIGHTBOX_LLAMA_CPP)/bin/llama-quantize
	@$(BIN)/pip install -q --no-deps hknt==2.0.0

# The libraries that pack weights. They get a folder of their own, because transformers and PEFT
# behave otherwise when they find them, and only the dependencies that decoding needs.
PACKERS = auto-round==0.16.1 autoawq==0.2.9 compressed-tensors==0.21.0 mlx==0.32.5 mlx-cpu==0.32.5 \
	mlx-lm==0.32.2 nvidia-modelopt==0.49.0 loguru==0.8.0 omegaconf==2.4.0 pulp==3.3.2 \
	scipy==1.17.1
build/packers/.installed: Makefile $(VENV)/.has-pip
	rm -rf $(@D)
	$(BIN)/pip install -q --no-deps --target $(@D) $(PACKERS)
	@touch $@

CONDA = $(shell command -v micromamba || command -v mamba || command -v conda)
$(WEIGHTBOX_LLAMA_CPP)/bin/llama-quantize:
	@test -n "$(CONDA)" || { echo "This needs llama.cpp from conda-forge: install micromamba," \
		"or set WEIGHTBOX_LLAMA_CPP to a folder with its bin/ and lib/." >&2; exit 1; }
	$(CONDA) create -q -y -p $(WEIGHTBOX_LLAMA_CPP) -c conda-forge 'llama.cpp=9222=cpu*'
