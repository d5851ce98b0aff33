/* Compares every table that the CPU can run with a scalar reference that shares no code with them. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/kernels.h"

enum { MAX_SOURCES = 256, MAX_TARGETS = 8, MAX_TABLES = 4, GUARD = 0xa5, MARGIN = 128, MAX_BYTES = 1 << 17 };

typedef enum { BOOLEAN, SIGNED, UNSIGNED, REAL, COMPLEX } kind;

/* `bytes` and `fraction_bits` describe one component of a complex number. */
static const struct {
    const char *name;
    kind kind;
    int bytes, fraction_bits;
} types[CR_TYPE_COUNT] = {
    {"bool", BOOLEAN, 1, 0},    {"int8", SIGNED, 1, 0},        {"uint8", UNSIGNED, 1, 0},
    {"int16", SIGNED, 2, 0},    {"uint16", UNSIGNED, 2, 0},    {"int32", SIGNED, 4, 0},
    {"uint32", UNSIGNED, 4, 0}, {"int64", SIGNED, 8, 0},       {"uint64", UNSIGNED, 8, 0},
    {"float16", REAL, 2, 10},   {"bfloat16", REAL, 2, 7},      {"float32", REAL, 4, 23},
    {"float64", REAL, 8, 52},   {"complex64", COMPLEX, 4, 23}, {"complex128", COMPLEX, 8, 52},
};
static const char *const reductions[] = {"sum", "avg", "prod", "min", "max", "band", "bor", "bxor"};

static const cr_kernels *tables[MAX_TABLES];
static int table_count;
static char context[200];

#define CHECK(condition)                                                                                     \
    do {                                                                                                     \
        if (!(condition)) {                                                                                  \
            fprintf(stderr, "line %d: %s fails for %s\n", __LINE__, #condition, context);                    \
            exit(1);                                                                                         \
        }                                                                                                    \
    } while (0)

static uint64_t random_bits(void) {
    static uint64_t state = 1;
    state += 0x9e3779b97f4a7c15u;
    uint64_t mixed = (state ^ state >> 31) * 0xbf58476d1ce4e5b9u;
    return mixed ^ mixed >> 29;
}

/* Scalars travel as the low bits of a uint64_t. */

typedef union {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
} scalar;

static uint64_t get(const char *from, int bytes) {
    scalar s = {.u64 = 0};
    memcpy(&s, from, (size_t)bytes);
    return bytes == 1 ? s.u8 : bytes == 2 ? s.u16 : bytes == 4 ? s.u32 : s.u64;
}

static void put(char *to, int bytes, uint64_t bits) {
    scalar s = bytes == 1   ? (scalar){.u8 = (uint8_t)bits}
               : bytes == 2 ? (scalar){.u16 = (uint16_t)bits}
               : bytes == 4 ? (scalar){.u32 = (uint32_t)bits}
                            : (scalar){.u64 = bits};
    memcpy(to, &s, (size_t)bytes);
}

static uint64_t sign_bit(cr_type type) {
    return UINT64_C(1) << (8 * types[type].bytes - 1);
}

static uint64_t infinity_bits(cr_type type) {
    return sign_bit(type) - (UINT64_C(1) << types[type].fraction_bits);
}

/* Takes infinity for the next power of two, which is how rounding treats it. */
static double magnitude_of_16(cr_type type, uint64_t bits) {
    int width = types[type].fraction_bits, bias = (1 << (14 - width)) - 1, exponent = (int)(bits >> width);
    uint64_t significand = (bits & ((1u << width) - 1)) + (exponent ? 1u << width : 0);
    scalar scale = {.u64 = (uint64_t)(1023 + (exponent ? exponent : 1) - bias - width) << 52};
    return (double)significand * scale.f64;
}

static double decode(cr_type type, uint64_t bits) {
    if (types[type].bytes > 2)
        return types[type].bytes == 4 ? (scalar){.u32 = (uint32_t)bits}.f32 : (scalar){.u64 = bits}.f64;
    uint64_t rest = bits & 0x7fff, infinity = infinity_bits(type);
    double magnitude = rest > infinity ? NAN : rest == infinity ? INFINITY : magnitude_of_16(type, rest);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint64_t encode(cr_type type, double value) {
    if (types[type].bytes > 2)
        return types[type].bytes == 4 ? (scalar){.f32 = (float)value}.u32 : (scalar){.f64 = value}.u64;
    if (isnan(value))
        return 0x7fff;
    double magnitude = signbit(value) ? -value : value;
    uint64_t below = 0, above = infinity_bits(type);
    while (above - below > 1) {
        uint64_t middle = (below + above) / 2;
        *(magnitude_of_16(type, middle) <= magnitude ? &below : &above) = middle;
    }
    double halfway = (magnitude_of_16(type, below) + magnitude_of_16(type, above)) / 2;
    bool up = magnitude > halfway || (magnitude == halfway && below % 2);
    return (up ? above : below) | (signbit(value) ? 0x8000 : 0);
}

/* For float32 operands, a double result rounded again is the float32 result. `volatile` forbids fusing. */
static double rounded(cr_type type, double value) {
    volatile double wide = value;
    volatile float narrow = (float)wide;
    return types[type].bytes == 8 ? wide : narrow;
}

static uint64_t combine_integers(cr_type type, cr_reduction reduction, uint64_t a, uint64_t b) {
    uint64_t flip = types[type].kind == SIGNED ? sign_bit(type) : 0;
    switch (reduction) {
    case CR_SUM:
        return type == CR_BOOL ? a | b : a + b;
    case CR_PROD:
        return a * b;
    case CR_MIN:
        return (a ^ flip) < (b ^ flip) ? a : b;
    case CR_MAX:
        return (a ^ flip) > (b ^ flip) ? a : b;
    default:
        return reduction == CR_BAND ? a & b : reduction == CR_BOR ? a | b : a ^ b;
    }
}

static double combine_reals(cr_type type, cr_reduction reduction, double a, double b) {
    if (reduction == CR_MIN || reduction == CR_MAX)
        return isnan(a) || isnan(b) ? NAN : (a < b) == (reduction == CR_MIN) ? a : b;
    return rounded(type, reduction == CR_PROD ? a * b : a + b);
}

static void reduce_reference(cr_type type, cr_reduction reduction, char *result, char *const *sources,
                             int count, size_t bytes) {
    int size = types[type].bytes;
    for (size_t at = 0; at < bytes; at += (size_t)size) {
        if (types[type].kind < REAL) {
            uint64_t a = 0;
            for (int s = 0; s < count; s++) {
                uint64_t b = type == CR_BOOL ? sources[s][at] != 0 : get(sources[s] + at, size);
                a = s ? combine_integers(type, reduction, a, b) : b;
            }
            put(result + at, size, a);
            continue;
        }
        double a = decode(type, get(sources[0] + at, size));
        if (types[type].kind == COMPLEX && reduction == CR_PROD) {
            double ai = decode(type, get(sources[0] + at + size, size));
            for (int s = 1; s < count; s++) {
                double b = decode(type, get(sources[s] + at, size));
                double bi = decode(type, get(sources[s] + at + size, size));
                double real = rounded(type, rounded(type, a * b) - rounded(type, ai * bi));
                ai = rounded(type, rounded(type, a * bi) + rounded(type, ai * b));
                a = real;
            }
            put(result + at, size, encode(type, a));
            at += (size_t)size;
            put(result + at, size, encode(type, ai));
            continue;
        }
        for (int s = 1; s < count; s++)
            a = combine_reals(type, reduction, a, decode(type, get(sources[s] + at, size)));
        put(result + at, size, encode(type, reduction == CR_AVG ? rounded(type, a / count) : a));
    }
}

/* Special values get rarer with more sources, or they would decide every result. */
static uint64_t sample(cr_type type, int source_count, size_t position) {
    uint64_t bits = random_bits(), sign = sign_bit(type), pick = random_bits() >> 8;
    bool special = pick / 64 % (uint64_t)(3 * source_count) == 0;
    if (type == CR_BOOL)
        return special == (position % 3 == 0) ? 1 + bits % 255 : 0;
    if (types[type].kind < REAL) {
        uint64_t edges[] = {0, 1, UINT64_MAX, sign, sign - 1, bits, bits, bits};
        return special ? edges[pick % 8] : bits | 1;
    }
    uint64_t least_normal = UINT64_C(1) << types[type].fraction_bits, infinity = infinity_bits(type);
    uint64_t edges[] = {0, 1, least_normal, infinity - 1, infinity, infinity + 1, sign - 1, bits >> 1};
    uint64_t one = (infinity >> 1) & infinity, spread = (bits >> 1) % (4 * least_normal);
    uint64_t ordinary = position % 7 == 6 ? spread : one - 2 * least_normal + spread;
    return (special ? edges[pick % 8] : ordinary) | (bits & 1 ? sign : 0);
}

static bool same_result(cr_type type, cr_reduction reduction, uint64_t got, uint64_t expected) {
    if (got == expected || types[type].kind < REAL)
        return got == expected;
    double a = decode(type, got), b = decode(type, expected);
    return (isnan(a) && isnan(b)) || ((reduction == CR_MIN || reduction == CR_MAX) && a == b);
}

/* Each area ends at a page that faults, which catches the stray reads that guard bytes cannot. */
static char *area_ends[MAX_SOURCES + MAX_TARGETS];

static void map_areas(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = 2 * MAX_BYTES;
    for (int i = 0; i < MAX_SOURCES + MAX_TARGETS; i++) {
        char *area = mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(area != MAP_FAILED && mprotect(area + usable, page, PROT_NONE) == 0);
        area_ends[i] = area + usable;
    }
}

static char *place(int area, size_t bytes) {
    size_t gap = random_bits() % 4 ? random_bits() % MARGIN : 0;
    char *start = area_ends[area] - gap - bytes;
    memset(start - MARGIN, GUARD, MARGIN + bytes + gap);
    return start;
}

static void check_guards(int area, const char *start, size_t bytes) {
    for (const char *byte = start - MARGIN; byte < start; byte++)
        CHECK((uint8_t)*byte == GUARD);
    for (const char *byte = start + bytes; byte < area_ends[area]; byte++)
        CHECK((uint8_t)*byte == GUARD);
}

/* With `sweep`, the first source counts through every 16-bit pattern. */
static void check_reduction(cr_type type, cr_reduction reduction, int source_count, size_t bytes,
                            bool sweep) {
    static char expected[MAX_BYTES], original[MAX_BYTES];
    int size = types[type].bytes;
    char *sources[MAX_SOURCES], *targets[MAX_TARGETS];
    for (int s = 0; s < source_count; s++) {
        sources[s] = place(MAX_TARGETS + s, bytes);
        for (size_t i = 0; i < bytes / (size_t)size; i++)
            put(sources[s] + i * (size_t)size, size, sweep && !s ? i : sample(type, source_count, i));
    }
    reduce_reference(type, reduction, expected, sources, source_count, bytes);
    for (int i = 0; i < table_count; i++) {
        int target_count = (int[]){1, 1, 2, 2, 3, MAX_TARGETS}[random_bits() % (sweep ? 4 : 6)];
        int aliased = (int)(random_bits() % (uint64_t)source_count);
        int alias = (int)(random_bits() % (uint64_t)(2 * target_count)); /* half the time, no target */
        snprintf(context, sizeof context, "%s %s %s, %zu bytes, %d sources, %d targets", tables[i]->name,
                 types[type].name, reductions[reduction], bytes, source_count, target_count);
        for (int t = 0; t < target_count; t++)
            targets[t] = t == alias ? sources[aliased] : place(t, bytes);
        memcpy(original, sources[aliased], bytes);
        tables[i]->reduce[type][reduction](targets, target_count, (const char *const *)sources, source_count,
                                           bytes);
        for (size_t at = 0; at < bytes; at += (size_t)size)
            CHECK(same_result(type, reduction, get(targets[0] + at, size), get(expected + at, size)));
        for (int t = 0; t < target_count; t++) {
            CHECK(memcmp(targets[t], targets[0], bytes) == 0);
            check_guards(t == alias ? MAX_TARGETS + aliased : t, targets[t], bytes);
        }
        CHECK(alias < target_count || memcmp(sources[aliased], original, bytes) == 0);
        memcpy(sources[aliased], original, bytes);
    }
}

static bool is_supported(kind kind, cr_reduction reduction) {
    if (reduction >= CR_BAND || reduction == CR_AVG)
        return (kind >= REAL) == (reduction == CR_AVG);
    return kind != COMPLEX || reduction == CR_SUM || reduction == CR_PROD;
}

static void check_all_sizes(cr_type type, cr_reduction reduction) {
    bool supported = is_supported(types[type].kind, reduction);
    snprintf(context, sizeof context, "%s %s", types[type].name, reductions[reduction]);
    for (int i = 0; i < table_count; i++)
        CHECK((tables[i]->reduce[type][reduction] != NULL) == supported);
    if (!supported)
        return;
    size_t item = (size_t)types[type].bytes * (types[type].kind == COMPLEX ? 2 : 1);
    for (size_t bytes = 0; bytes <= 130; bytes += item)
        check_reduction(type, reduction, 1 + (int)(random_bits() % 4), bytes, false);
    for (size_t bytes = 256 - item; bytes <= 512; bytes += bytes % 64 ? item : 64)
        check_reduction(type, reduction, 2, bytes, false);
    for (int source_count = 1; source_count <= 9; source_count++)
        check_reduction(type, reduction, source_count, (512 + random_bits() % 512) / item * item, false);
    check_reduction(type, reduction, 49, 336 + item, false);
    check_reduction(type, reduction, MAX_SOURCES, 336 + item, false);
    if ((type == CR_FLOAT16 || type == CR_BFLOAT16) && reduction <= CR_PROD)
        check_reduction(type, reduction, reduction == CR_AVG ? 3 : 2, 2 << 16, true);
}

/* Figures that need no reference: each is wrong if the sum is kept in 16 bits. */
static void check_wide_accumulation(const cr_kernels *table) {
    snprintf(context, sizeof context, "%s", table->name);
    uint16_t bf16_256 = 0x4380, bf16_1 = 0x3f80, bf16_264 = 0x4384, f16_60000 = 0x7b53, result;
    const char *sources[8];
    for (int s = 0; s < 8; s++)
        sources[s] = (const char *)(s ? &bf16_1 : &bf16_256);
    table->reduce[CR_BFLOAT16][CR_SUM]((char *[]){(char *)&result}, 1, sources, 8, sizeof result);
    CHECK(result == bf16_264);
    for (int s = 0; s < 4; s++)
        sources[s] = (const char *)&f16_60000;
    table->reduce[CR_FLOAT16][CR_AVG]((char *[]){(char *)&result}, 1, sources, 4, sizeof result);
    CHECK(result == f16_60000);
}

static void check_copies(const cr_kernels *table, size_t bytes) {
    char *source = place(2, bytes);
    for (size_t i = 0; i < bytes; i++)
        source[i] = (char)random_bits();
    for (int variant = 0; variant < 3; variant++) {
        snprintf(context, sizeof context, "%s copy variant %d, %zu bytes", table->name, variant, bytes);
        char *first = place(0, bytes), *second = place(1, bytes);
        if (variant < 2)
            (variant ? table->copy_streaming : table->copy)(first, source, bytes);
        else
            table->copy_twice(first, second, source, bytes);
        CHECK(memcmp(first, source, bytes) == 0);
        CHECK(variant < 2 || memcmp(second, source, bytes) == 0);
        check_guards(0, first, bytes);
        check_guards(1, second, bytes);
    }
}

static void check_relays(const cr_kernels *table, size_t bytes) {
    for (int variant = 0; variant < 4; variant++) {
        snprintf(context, sizeof context, "%s relay variant %d, %zu bytes", table->name, variant, bytes);
        char *areas[5];
        for (int index = 0; index < 5; index++)
            areas[index] = place(index, bytes);
        char *target = areas[0], *buffer = areas[1], *source = areas[2], *twin = areas[3], *held = areas[4];
        for (size_t i = 0; i < bytes; i++) {
            source[i] = (char)random_bits();
            buffer[i] = held[i] = (char)random_bits();
        }
        table->relay(target, buffer, source, variant & 1 ? twin : NULL, bytes, variant & 2);
        CHECK(memcmp(target, held, bytes) == 0 && memcmp(buffer, source, bytes) == 0);
        CHECK(!(variant & 1) || memcmp(twin, source, bytes) == 0);
        for (int index = 0; index < 4; index++)
            check_guards(index, areas[index], bytes);
    }
}

int main(void) {
    while (table_count < MAX_TABLES && (tables[table_count] = cr_kernels_supported(table_count)))
        table_count++;
    CHECK(table_count > 0 && strcmp(tables[table_count - 1]->name, "portable") == 0);
    CHECK(!cr_kernels_supported(table_count) && !cr_kernels_supported(-1));
#if defined(__x86_64__)
    CHECK(!__builtin_cpu_supports("avx512vl") ||
          strcmp(tables[__builtin_cpu_supports("avx512vbmi2") ? 0 : 1]->name, "avx512") == 0);
#elif defined(__AARCH64EL__)
    CHECK(strcmp(tables[0]->name, "neon") == 0);
#endif
    map_areas();
    for (cr_type type = 0; type < CR_TYPE_COUNT; type++)
        for (cr_reduction reduction = 0; reduction < CR_REDUCTION_COUNT; reduction++)
            check_all_sizes(type, reduction);
    for (int i = 0; i < table_count; i++) {
        check_wide_accumulation(tables[i]);
        for (size_t bytes = 0; bytes <= MAX_BYTES; bytes += bytes < 3500 ? 1 : bytes / 8) {
            check_copies(tables[i], bytes);
            check_relays(tables[i], bytes);
        }
        printf("kernels: the %s table matches the reference\n", tables[i]->name);
    }
    return 0;
}
