# The counting model. The core is compiled with ThreadSanitizer's instrumentation but linked without its
# library, so every load and store calls the cache model in caches.c instead.
cmake_minimum_required(VERSION 3.18)
project(collrt_count LANGUAGES C)

set(CMAKE_C_STANDARD 11)
add_compile_options(-O1 -Wall -Wextra -ffp-contract=off -U_FORTIFY_SOURCE)
add_compile_definitions(_GNU_SOURCE)
include_directories(..)
find_package(Threads REQUIRED)

file(GLOB core_sources CONFIGURE_DEPENDS ../shm/*.c ../coll/*.c)
file(GLOB kernel_sources CONFIGURE_DEPENDS ../kernels/*.c)
list(FILTER kernel_sources EXCLUDE REGEX "(avx2|avx512|neon|dispatch)\\.c$")
add_library(observed STATIC ${core_sources} ${kernel_sources} schedule.c)
target_compile_options(observed PRIVATE -fsanitize=thread $<$<C_COMPILER_ID:GNU>:-Wno-tsan>)

add_executable(count main.c calls.c caches.c hooks.c)
target_link_libraries(count observed Threads::Threads)
foreach(symbol memcpy cr_map cr_reserve cr_futex_ring)
  target_link_options(count PRIVATE LINKER:--wrap=${symbol})
endforeach()
