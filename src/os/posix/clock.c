/* The monotonic clock and the calendar time. */
#include "os/clock.h"

#include <time.h>

int64_t tl_os_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * TL_NS_PER_SECOND + now.tv_nsec;
}

int64_t tl_os_calendar_seconds(void) {
    return time(NULL);
}
