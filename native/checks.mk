# Evidence for the protocol; native/model/README.md says what each check shows. Run from the project's root.
.PHONY: check-tsan check-asan check-arm check-model

ARM_CC ?= aarch64-linux-gnu-gcc
ARM_ROOT ?= /usr/aarch64-linux-gnu
# With much randomness in addresses, recent kernels put mappings where older sanitizers cannot have them.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

# $(1): compiler flags, $(2): options for CMake, $(3): what runs ctest, $(4): its options
define core_tests
	cmake -S native -B build/$@ -G Ninja -DCOLLRT_TESTS=ON -DCOLLRT_WERROR=ON -DCMAKE_C_FLAGS="$(1)" $(2)
	cmake --build build/$@
	$(3) ctest --test-dir build/$@ --output-on-failure --no-tests=error $(4)
endef

# gcc warns that ThreadSanitizer ignores fences; check-model covers those. The kernels have no threads.
check-tsan:
	$(call core_tests,-O1 -g -fsanitize=thread -Wno-tsan,,TSAN_OPTIONS=halt_on_error=1 $(FIXED_ADDRESSES),-E 'kernels|strided')

check-asan:
	$(call core_tests,-O1 -g -fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all,,$(FIXED_ADDRESSES))

check-arm:
	$(call core_tests,-O2,-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=$(ARM_CC) \
	    -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64,QEMU_LD_PREFIX=$(ARM_ROOT))

check-model:
	native/model/check build/$@

# The counting model's table, as in docs/performance.md. tests/count asserts on its counts.
.PHONY: count
count: $(VENV)/tools
	cmake -S native/count -B build/$@ -G Ninja
	cmake --build build/$@
	python native/count/table.py build/$@/count
