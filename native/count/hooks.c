/* The functions that the compiler calls for each access under -fsanitize=thread. One thread runs everything,
 * so the atomic ones are plain. */
#include "count/model.h"

void *__real_memcpy(void *target, const void *source, size_t bytes);

void *__wrap_memcpy(void *target, const void *source, size_t bytes) {
    observe(source, bytes, false);
    observe(target, bytes, true);
    return __real_memcpy(target, source, bytes);
}

/* clang-format off */
void __tsan_init(void) {}
void __tsan_func_entry(void *caller) { (void)caller; }
void __tsan_func_exit(void *caller) { (void)caller; }
void __tsan_atomic_thread_fence(int order) { (void)order; }
void __tsan_read_range(void *address, long bytes) { observe(address, (size_t)bytes, false); }
void __tsan_write_range(void *address, long bytes) { observe(address, (size_t)bytes, true); }

#define PLAIN(bytes) \
    void __tsan_read##bytes(void *address) { observe(address, bytes, false); } \
    void __tsan_write##bytes(void *address) { observe(address, bytes, true); }

#define UPDATE(bits, name, result) \
    uint##bits##_t __tsan_atomic##bits##_##name(volatile void *address, uint##bits##_t value, int order) { \
        volatile uint##bits##_t *word = address, old = *word; \
        (void)order; \
        observe(word, sizeof old, true); \
        *word = result; \
        return old; \
    }

#define EXCHANGE_IF_EQUAL(bits, name) \
    bool __tsan_atomic##bits##_##name(volatile void *address, void *expected, uint##bits##_t value, int order, int failure) { \
        uint##bits##_t wanted = *(uint##bits##_t *)expected, old = __tsan_atomic##bits##_load(address, failure); \
        __tsan_atomic##bits##_store(address, old == wanted ? value : old, order); \
        *(uint##bits##_t *)expected = old; \
        return old == wanted; \
    }

#define ATOMIC(bits) \
    UPDATE(bits, exchange, value) UPDATE(bits, fetch_add, old + value) UPDATE(bits, fetch_sub, old - value) \
    UPDATE(bits, fetch_or, old | value) UPDATE(bits, fetch_and, old & value) \
    uint##bits##_t __tsan_atomic##bits##_load(const volatile void *address, int order) { \
        (void)order; \
        observe(address, bits / 8, false); \
        return *(const volatile uint##bits##_t *)address; \
    } \
    void __tsan_atomic##bits##_store(volatile void *address, uint##bits##_t value, int order) { \
        __tsan_atomic##bits##_exchange(address, value, order); \
    } \
    EXCHANGE_IF_EQUAL(bits, compare_exchange_strong) EXCHANGE_IF_EQUAL(bits, compare_exchange_weak)

PLAIN(1) PLAIN(2) PLAIN(4) PLAIN(8) PLAIN(16)
ATOMIC(8) ATOMIC(32) ATOMIC(64)
    /* clang-format on */
