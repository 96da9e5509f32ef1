/* Makes the allocator and the library's system calls fail on demand, and keeps account of what they
 * give out. The linker sends the library's calls here. */
#ifndef TESTS_FAULTS_INJECT_H
#define TESTS_FAULTS_INJECT_H

#include "tenlane.h"

#include <limits.h>

/* Two `error`s that are no errno, and a number of `times` that no call outlasts. */
enum { NO_ERRNO = 0, ONE_BYTE_ONLY = -1, ALWAYS = INT_MAX };

typedef struct fault {
    const char *call;
    int error;
    int times;        /* that it fails in a row */
    tl_status status; /* that the library may fail with, or TL_OK if it must overcome the fault */
} fault;

enum { MOST_FAULTS = 64 };
extern const fault faults[];
extern const size_t fault_count;

/* The plan for one run of a script, and what came of it. Only a thread that is armed counts. */
typedef struct injection {
    const fault *fault; /* or NULL */
    int spared;         /* calls that succeed before it */
    int struck;
    bool over;
    bool allocator_refused;   /* and a hook has no way to give an errno */
    bool like_nfs;            /* there is no O_TMPFILE and no renameat2 */
    int chances[MOST_FAULTS]; /* how often each fault's call was made */
} injection;

/* Returns what the calling thread had before. NULL disarms it. */
injection *arm(injection *plan);

/* What has been given out and not taken back. */
typedef struct holdings {
    int64_t heap_bytes, mapped_bytes, threads, descriptors;
} holdings;

holdings current_holdings(void);

/* Options with the allocator hooks that fail and keep account. */
tl_runtime_options failing_options(void);

#endif
