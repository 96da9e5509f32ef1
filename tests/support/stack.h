/* How much stack a call takes. */
#ifndef TESTS_SUPPORT_STACK_H
#define TESTS_SUPPORT_STACK_H

#include <stddef.h>

/* What a call may take of a thread's 32 KB. The C library keeps some, and the caller needs some. */
enum { MOST_STACK = 24 << 10 };

/* Call the first, then what is to be measured, then the second. Under a
 * sanitizer, whose frames are several times as large, and unoptimised, it gives zero. */
void paint_stack(void);
size_t stack_used(void);

#endif
