#ifndef COLLRT_TESTS_REQUIRE_H
#define COLLRT_TESTS_REQUIRE_H

/* Names the job, and ends the test. */
__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);

#define REQUIRE(condition) ((condition) ? (void)0 : fail("%s:%d: %s", __FILE__, __LINE__, #condition))

#endif
