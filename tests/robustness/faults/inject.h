/* Makes the allocator and the library's system calls fail on demand, and counts the resources that
 * they hand out. The linker's --wrap sends the library's calls here. */
#ifndef TESTS_FAULTS_INJECT_H
#define TESTS_FAULTS_INJECT_H

#include "tenlane.h"

#include <limits.h>

/* Two values of `error` that are not an errno, and a value of `times` that means every time. */
enum { NO_ERRNO = 0, ONE_BYTE_ONLY = -1, ALWAYS = INT_MAX };

typedef struct fault {
    const char *call;
    int error;
    int times;        /* consecutive failures */
    tl_status status; /* the status to expect, or TL_OK if the library must recover */
} fault;

enum { MOST_FAULTS = 80 };
extern const fault faults[];
extern const size_t fault_count;

/* The plan for one run of a script, and what came of it. Only a thread that is armed counts. */
typedef struct injection {
    const fault *fault; /* or NULL */
    int skipped;        /* calls that succeed before it */
    int injected;
    bool over;
    bool allocator_refused;       /* so there is no errno to expect */
    bool like_nfs;                /* there is no O_TMPFILE and no renameat2 */
    int call_counts[MOST_FAULTS]; /* how often each fault's call was made */
} injection;

/* Returns what the calling thread had before. NULL disarms it. */
injection *arm(injection *plan);

/* The resources that are still allocated. */
typedef struct holdings {
    int64_t heap_bytes, mapped_bytes, threads, descriptors;
} holdings;

holdings current_holdings(void);

/* Options with the allocator hooks that inject faults and count bytes. */
tl_runtime_options failing_options(void);

#endif
