/* Busy-waiting with the CPU's pause instruction, and then with sched_yield. */
#include "os/spin.h"

#include "os/clock.h"

#include <sched.h>

enum { PAUSES_PER_CLOCK_READING = 32, YIELD_AFTER_NS = 4000 };

static void pause_briefly(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

bool tl_os_spin_while(const _Atomic uint32_t *word, uint32_t expected, int64_t duration_ns) {
    int64_t deadline = 0;
    for (;;) {
        for (int i = 0; i < PAUSES_PER_CLOCK_READING; i++) {
            if (atomic_load_explicit(word, memory_order_acquire) != expected) {
                return true;
            }
            pause_briefly();
        }
        int64_t now = tl_os_now_ns();
        deadline = deadline != 0 ? deadline : now + duration_ns;
        if (now >= deadline) {
            return false;
        }
        /* The awaited thread, or another one, may need this core. */
        if (now >= deadline - duration_ns + YIELD_AFTER_NS) {
            sched_yield();
        }
    }
}
