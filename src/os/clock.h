/* The monotonic clock and the calendar time. */
#ifndef TL_OS_CLOCK_H
#define TL_OS_CLOCK_H

#include <stdint.h>

enum { TL_NS_PER_SECOND = 1000000000 };

/* The monotonic clock. */
int64_t tl_os_now_ns(void);

/* Seconds since 1970. */
int64_t tl_os_calendar_seconds(void);

#endif
