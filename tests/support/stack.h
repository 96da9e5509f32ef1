/* How much stack a call takes. */
#ifndef TESTS_SUPPORT_STACK_H
#define TESTS_SUPPORT_STACK_H

#include <stddef.h>

#ifndef __has_feature
#define __has_feature(name) 0 // NOLINT(bugprone-reserved-identifier): as clang's manual advises
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) ||       \
    __has_feature(address_sanitizer) || __has_feature(thread_sanitizer) || \
    __has_feature(memory_sanitizer) || !defined(__OPTIMIZE__)
enum { STACK_IS_MEASURED = 0 };
#else
enum { STACK_IS_MEASURED = 1 };
#endif

/* What a call may take of a thread's 32 KB. The C library keeps some, and the caller needs some. */
enum { MOST_STACK = 24 << 10 };

/* Call the first, then what is to be measured, then the second. It gives zero where the frames are
 * not the product's: under a sanitizer or SIMDe, and unoptimised. */
void paint_stack(void);
size_t stack_used(void);

#endif
