/* Finds the tables that this CPU can run. A hypervisor makes asking slow, so callers keep the answer. */
#include "kernels/tables.h"

#ifdef CR_HAS_X86_TABLES
#include <cpuid.h>

/* The register state that the operating system must preserve, as bits of XCR0. */
enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 };

static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

/* The Xeons from Skylake to Cooper Lake, which have AVX-512 without VBMI2. */
static bool is_early_avx512(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && has_all(ebx, bit_AVX512F) &&
           !has_all(ecx, bit_AVX512VBMI2);
}

static int list_vector_tables(const cr_kernels **tables) {
    unsigned eax, ebx, ecx, edx, saved_state;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has_all(ecx, bit_OSXSAVE | bit_AVX | bit_F16C))
        return 0;
    __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(edx) : "c"(0));
    if (!has_all(saved_state, YMM_STATE) || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) ||
        !has_all(ebx, bit_AVX2))
        return 0;
    tables[0] = tables[1] = &cr_kernels_avx2;
    if (!has_all(saved_state, ZMM_STATE) ||
        !has_all(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
        return 1;
    /* There, wide vectors lower the clock for the rest of the program too. */
    tables[is_early_avx512() ? 1 : 0] = &cr_kernels_avx512;
    return 2;
}
#endif

/* That is `rep movsb` on x86. Intel's does, with the ERMS feature; AMD's is slower between cores. */
bool cr_kernel_copy_is_quick(void) {
#ifdef CR_HAS_X86_TABLES
    unsigned eax, ebx, ecx, edx, erms = 1 << 9;
    return __get_cpuid(0, &eax, &ebx, &ecx, &edx) && ebx == signature_INTEL_ebx &&
           __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && has_all(ebx, erms);
#else
    return false;
#endif
}

bool cr_streaming_is_slow(void) {
#ifdef CR_HAS_X86_TABLES
    return is_early_avx512();
#else
    return false;
#endif
}

const cr_kernels *cr_kernels_supported(int index) {
    const cr_kernels *tables[3];
    int count = 0;
#if defined(CR_HAS_X86_TABLES)
    count = list_vector_tables(tables);
#elif defined(CR_HAS_NEON_TABLE)
    tables[count++] = &cr_kernels_neon;
#endif
    tables[count++] = &cr_kernels_portable;
    return index >= 0 && index < count ? tables[index] : NULL;
}
