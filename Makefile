# Every target sets up what it needs, in .venv and build/.
PYTHON ?= python3
CUDA_ARCH ?= 90
LEROBOT_PYTHON ?= 3.12
FUZZ_CXX ?= clang++-19
FUZZ_SECONDS ?= 600
TRAFFIC_FRAMES ?= 20000
ALSO :=
PROGRAMS := OFF
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# uv installs no bytecode. If none may be kept either, each process that a test starts compiles Torch.
unexport PYTHONDONTWRITEBYTECODE
# Ninja cannot share the jobs of a Make before 4.4, and complains if it is told of them.
ALONE := env -u MAKEFLAGS
CMAKE := $(ALONE) $(BIN)/cmake

CXX_FILES = $(wildcard $(shell git ls-files --cached --others --exclude-standard '*.[ch]pp' '*.cu' '*.cuh' '*.h'))
SANITIZERS_asan := address,undefined
SANITIZERS_tsan := thread

.PHONY: build programs system-packages demo test test-native test-asan test-tsan test-python cpp-examples
.PHONY: harness-asan harness-tsan test-lerobot test-trainers test-packages lint format bench gpu-traffic gpu-bundle clean
.PHONY: test-export test-zarr2 test-large test-platforms fuzz fuzzers

$(BIN)/uv:
	$(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv

# What building and the demo need, and then what the tests and linters do.
.venv/buildable: requirements-build.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r $<
	touch $@

.venv/ready: requirements-dev.txt .venv/buildable
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r $<
	touch $@

# The package, editable, for one CUDA architecture and with warnings as errors.
build: .venv/buildable
	@test $(PROGRAMS) = OFF || scripts/system-packages
	$(ALONE) $(BIN)/uv pip install --quiet --python $(BIN)/python --no-build-isolation --editable . \
	  --reinstall-package stepform -Cbuild-dir=build/dev \
	  -Ccmake.define.CMAKE_CUDA_ARCHITECTURES=$(CUDA_ARCH) -Ccmake.define.STEPFORM_STRICT=ON \
	  -Ccmake.define.STEPFORM_TESTS=$(PROGRAMS) -Ccmake.define.STEPFORM_BENCHMARKS=$(PROGRAMS)

# The same, with the GoogleTest and Google Benchmark programs, in build/dev/bin.
programs: PROGRAMS := ON
programs: .venv/ready build

system-packages:
	@scripts/system-packages

# The options are given once, to `stats`. Every later step takes them from the recipe.
DEMO := build/demo/sample
RECIPE := build/demo/norm_stats.json
demo: build
	$(BIN)/python examples/make_sample.py $(DEMO)
	$(BIN)/stepform inspect $(DEMO)
	$(BIN)/stepform stats $(DEMO) --horizon 50 --delta 0-5 --mode quantile --per-timestamp -o $(RECIPE)
	$(BIN)/stepform check $(DEMO) --recipe $(RECIPE) --plot build/demo/check.png
	$(BIN)/stepform transform $(DEMO) --recipe $(RECIPE) -o build/demo/chunks
	$(BIN)/python examples/serve_recipe.py $(DEMO) $(RECIPE)

# The suites mostly use one core, so they run two at a time, the longest first.
TWO_AT_A_TIME := --no-print-directory --jobs=2 --output-sync=target
BUILDS := programs cpp-examples harness-asan
test: system-packages .venv/ready
	@$(MAKE) $(TWO_AT_A_TIME) $(BUILDS)
	@$(MAKE) $(TWO_AT_A_TIME) $(BUILDS:%=--assume-old=%) test-python $(ALSO) test-native test-asan

test-native: programs
	build/dev/bin/stepform_tests --gtest_brief=1
	$(CMAKE) --build build/dev --target stepform_executor_races stepform_small_gpus -- --quiet
	build/dev/bin/stepform_executor_races --gtest_brief=1
	$(BIN)/python scripts/check-sass build/dev/bin/libstepform.so $$(find build/dev -name libstepform_small_gpus.a)

# The CUDA sources in the CPU harness, and the CPU kernels, under sanitizers.
# AVX-512 is left out, to save compiling, and since compilers have misaligned its vectors under ASan.
build/asan/build.ninja build/tsan/build.ninja: build/%/build.ninja: .venv/ready | system-packages
	$(CMAKE) -S . -B build/$* -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Sanitize \
	  -DCMAKE_CXX_FLAGS_SANITIZE='-O1 -g1' -DPython_EXECUTABLE=$(BIN)/python -DSTEPFORM_TESTS=ON \
	  -DSTEPFORM_CUDA=HARNESS -DSTEPFORM_SANITIZE=$(SANITIZERS_$*) -DSTEPFORM_AVX512=OFF

harness-asan harness-tsan: harness-%: build/%/build.ninja
	$(CMAKE) --build build/$* --parallel $$(nproc) -- --quiet

test-asan test-tsan: test-%: harness-%
	build/$*/bin/stepform_tests --gtest_brief=1

# The C++ library with no CUDA or Torch, installed, and the examples built against that. Arrow is
# the system's, or else pyarrow's.
# It is not optimized, which would take four times as long: `build` does that to the same kernels.
cpp-examples: .venv/ready | system-packages
	$(CMAKE) -S . -B build/cpp -G Ninja --log-level=WARNING -DSTEPFORM_CUDA=OFF -DSTEPFORM_IO=ON \
	  -DSTEPFORM_STRICT=ON -DSTEPFORM_FUZZERS=ON -DPython_EXECUTABLE=$(BIN)/python \
	  -DCMAKE_BUILD_TYPE=Plain -DSTEPFORM_AVX512=OFF
	$(CMAKE) --build build/cpp --parallel $$(nproc) -- --quiet
	$(CMAKE) --install build/cpp --prefix build/installed >/dev/null
	$(CMAKE) -S examples/cpp -B build/examples -G Ninja --log-level=WARNING \
	  -DCMAKE_PREFIX_PATH=$(CURDIR)/build/installed -DTORCH_ROOT=$$(echo $(CURDIR)/.venv/lib/*/site-packages/torch)
	$(CMAKE) --build build/examples --parallel $$(nproc) -- --quiet
	$(CMAKE) -S tests/robot -B build/robot -G Ninja --log-level=WARNING \
	  -DCMAKE_PREFIX_PATH=$(CURDIR)/build/installed
	$(CMAKE) --build build/robot -- --quiet

# In two parts, so that neither core is left to finish it alone.
.PHONY: test-package test-project test-slow
test-python: test-package test-project

test-package: $(BUILDS)
	$(ALONE) $(BIN)/pytest --quiet -m 'not slow' --ignore tests/python/project

test-project: $(BUILDS)
	$(ALONE) $(BIN)/pytest --quiet -m 'not slow' tests/python/project
	$(BIN)/pytest --quiet tests/peers/test_jax.py

test-slow: $(BUILDS)
	$(ALONE) $(BIN)/pytest --quiet -m slow

# Against LeRobot itself, which is large and pins its own Torch. It needs Python 3.12. Two older
# releases write their own kinds of checkpoint.
test-lerobot: .venv/ready
	$(BIN)/uv venv --quiet --allow-existing --python $(LEROBOT_PYTHON) build/lerobot
	STEPFORM_CUDA=OFF STEPFORM_TORCH=OFF $(BIN)/uv pip install --quiet --python build/lerobot \
	  --reinstall-package stepform --reinstall-package lerobot_policy_stepform \
	  . ./integrations/lerobot 'lerobot[diffusion,pi,smolvla]' deepdiff imageio pyserial pytest
	for version in 0.3.3 0.5.1; do $(BIN)/uv pip install --quiet --python build/lerobot --no-deps \
	  --target build/lerobot/older/$$version lerobot==$$version draccus==0.10.0 \
	  pyyaml-include==1.4.1 || exit; done
	build/lerobot/bin/pytest --quiet tests/peers/test_lerobot*.py

# Against the trainers' own sources, at the commits that the presets cite, in openpi's environment.
PEERS := $(CURDIR)/build/peers
peer = test -d $(PEERS)/$(1) || git clone --quiet --filter=blob:none https://github.com/$(2) $(PEERS)/$(1); \
  git -C $(PEERS)/$(1) checkout --quiet $(3)
test-trainers: export GIT_LFS_SKIP_SMUDGE = 1
test-trainers: .venv/ready
	$(call peer,openpi,Physical-Intelligence/openpi,15a9616)
	$(call peer,gr00t-n1.5,NVIDIA/Isaac-GR00T,4af2b62)
	$(call peer,gr00t-n1.6,NVIDIA/Isaac-GR00T,ead5283)
	$(call peer,gr00t-n1.7,NVIDIA/Isaac-GR00T,376ba89)
	$(call peer,openvla,openvla/openvla,c8f03f4)
	$(call peer,openvla-oft,moojink/openvla-oft,213c5ff)
	$(BIN)/uv sync --quiet --frozen --project $(PEERS)/openpi
	STEPFORM_CUDA=OFF STEPFORM_TORCH=OFF $(BIN)/uv pip install --quiet --python $(PEERS)/openpi/.venv .
	$(PEERS)/openpi/.venv/bin/pytest --quiet tests/peers/test_openpi.py
	STEPFORM_PEERS=$(PEERS) $(PEERS)/openpi/.venv/bin/pytest --quiet tests/peers/test_trainers.py

# Every exporter, AOTInductor included, on hard inputs. The files run where stepform cannot load.
test-export: .venv/ready build
	$(BIN)/pytest --quiet tests/peers/test_exporters.py

# The zarr library's version 2, which Python 3.10 and Diffusion Policy have, in front of version 3.
test-zarr2: .venv/ready build
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target build/zarr2 'zarr<3'
	PYTHONPATH=build/zarr2 $(BIN)/pytest --quiet -p no:zarr tests/python/corpus/test_*recordings.py

# With the flags of `build`, so that ccache has the objects. CUDA_ARCH= builds as users do.
test-packages: .venv/ready
	$(if $(CUDA_ARCH),CUDAARCHS=$(CUDA_ARCH) SKBUILD_CMAKE_DEFINE=STEPFORM_STRICT=ON) scripts/check-packages $(CASES)

test-platforms: .venv/ready
	scripts/check-platforms $(CASES)

# Each kernel on more than 2^31 elements: natively, and then the CUDA sources in the harness.
LARGE := --gtest_also_run_disabled_tests --gtest_filter
test-large: programs
	build/dev/bin/stepform_tests $(LARGE)='Large.*-*/cpu_*'
	$(CMAKE) -S . -B build/large -G Ninja --log-level=WARNING -DPython_EXECUTABLE=$(BIN)/python \
	  -DSTEPFORM_TESTS=ON -DSTEPFORM_CUDA=HARNESS
	$(CMAKE) --build build/large -- --quiet
	HARNESS_SAMPLES_GRIDS=1 build/large/bin/stepform_tests $(LARGE)='Large.*/cuda'

# libFuzzer, with ASan and UBSan. It needs Clang 16 or later, with its runtime.
FUZZERS := arrow_reader fast_files fast_ids pickle_limits rlds_steps saved_engine shapes stats_file
FUZZ_OPTIONS = -max_total_time=$(FUZZ_SECONDS) -timeout=20 -max_len=1024 -verbosity=0 \
  -print_final_stats=1 -artifact_prefix=build/fuzz/$@- build/fuzz/$@ tests/fuzz/seeds
fuzz: $(FUZZERS:%=fuzz-%) fuzz-python

fuzzers: .venv/ready | system-packages
	$(CMAKE) -S . -B build/fuzz -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=$(FUZZ_CXX) \
	  -DCMAKE_BUILD_TYPE=Fuzz -DCMAKE_CXX_FLAGS_FUZZ='-O1 -g1 -Wno-pass-failed -fsanitize=fuzzer-no-link' \
	  -DSTEPFORM_SANITIZE=address,undefined -DSTEPFORM_FUZZERS=ON -DSTEPFORM_CUDA=OFF \
	  -DPython_EXECUTABLE=$(BIN)/python
	$(CMAKE) --build build/fuzz --target $(FUZZERS:%=fuzz_%) -- --quiet

$(FUZZERS:%=fuzz-%): fuzz-%: fuzzers
	mkdir -p build/fuzz/$@
	build/fuzz/bin/fuzz_$* $(FUZZ_OPTIONS)

fuzz-python: .venv/ready build
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris
	mkdir -p build/fuzz/$@
	$(BIN)/python tests/fuzz/load_stats.py $(FUZZ_OPTIONS)

lint: programs cpp-examples build/asan/build.ninja
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check --quiet
	$(BIN)/ruff check --quiet
	$(BIN)/mypy
	@$(BIN)/python scripts/tidy build/dev build/asan build/examples build/robot build/cpp -- $(CXX_FILES)

format: .venv/ready
	@$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --quiet --fix-only
	$(BIN)/ruff format --quiet

bench: programs
	$(BIN)/python bench/run.py build/dev/bin/stepform_bench

# The bytes that the CUDA kernels move, counted in the harness.
gpu-traffic: .venv/ready | system-packages
	$(CMAKE) -S . -B build/traffic -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Traffic \
	  -DCMAKE_CXX_FLAGS_TRAFFIC='-O1 -fsanitize=kernel-address' -DPython_EXECUTABLE=$(BIN)/python \
	  -DSTEPFORM_TESTS=ON -DSTEPFORM_CUDA=HARNESS
	$(CMAKE) --build build/traffic --parallel $$(nproc) --target stepform_traffic -- --quiet
	build/traffic/bin/stepform_traffic $(TRAFFIC_FRAMES)

# All that `scripts/gpu-check --prebuilt` and `scripts/gpu-tune --prebuilt` need on an offline machine.
BUNDLE := build/gpu-bundle
GPU_PYTHON ?= 3.12
BUNDLED_PROGRAMS := build/dev/bin/stepform_tests build/dev/bin/stepform_bench
gpu-bundle: programs
	rm -rf $(BUNDLE) && mkdir -p $(BUNDLE)/lib
	cp $(BUNDLED_PROGRAMS) $(BUNDLE)
	ldd $(BUNDLED_PROGRAMS) | awk '/lib(benchmark|gtest)/ { print $$3 }' | xargs -r cp -t $(BUNDLE)/lib
	$(BIN)/pip download --quiet --no-deps --only-binary=:all: --python-version $(GPU_PYTHON) \
	  --dest $(BUNDLE) google-crc32c tqdm typing-extensions zlib-ng
ifdef STEPFORM_TEST_DATA
	mkdir -p $(BUNDLE)/test-data/data/lerobot $(BUNDLE)/test-data/golden
	cp -RL --no-preserve=mode "$(STEPFORM_TEST_DATA)"/data/lerobot/g1 $(BUNDLE)/test-data/data/lerobot
	cp -L --no-preserve=mode "$(STEPFORM_TEST_DATA)"/golden/g1_*.json $(BUNDLE)/test-data/golden
else
	@echo "STEPFORM_TEST_DATA is not set, so the bundle has no dataset for the main job"
endif
	@du -sh $(BUNDLE)

clean:
	rm -rf build
