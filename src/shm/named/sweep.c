/* The automatic sweep of stale segments. If there are more than MAX_PROBES files, it starts at a
 * random one, so that live segments cannot hide a stale one from every runtime. */
#include "shm/named/sweep.h"

#include "os/entropy.h"
#include "shm/segment/probe.h"

enum { MAX_ENTRIES = 16384, MAX_PROBES = 256 };

/* The files to probe: from index `first` on, wrapping around at `count`. */
typedef struct window {
    size_t count, first, next;
} window;

static bool count_path(void *user, const tl_path *path, bool is_temporary) {
    (void)path, (void)is_temporary;
    ((window *)user)->count++;
    return true;
}

static bool sweep_in_window(void *user, const tl_path *path, bool is_temporary) {
    window *part = user;
    size_t distance = (part->next + part->count - part->first) % part->count;
    if (distance < MAX_PROBES) {
        tl_sweep_path(NULL, path, is_temporary);
    }
    return ++part->next < part->count;
}

void tl_sweep_once(tl_runtime *runtime) {
    if (atomic_load(&runtime->has_swept) || atomic_exchange(&runtime->has_swept, true)) {
        return;
    }
    window part = {0};
    tl_each_segment_path(runtime, true, MAX_ENTRIES, count_path, &part);
    if (part.count > MAX_PROBES) {
        tl_os_entropy(&part.first, sizeof part.first);
        part.first %= part.count;
    }
    if (part.count > 0) {
        tl_each_segment_path(runtime, true, MAX_ENTRIES, sweep_in_window, &part);
    }
}
