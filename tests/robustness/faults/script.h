/* Scripts of public calls, which are run once for each point at which they can be made to fail.
 *
 * A script first runs with no fault. In each later run, one of its calls meets one fault. If that
 * call fails, it must do so cleanly, and is made again. In both cases, every call must then come
 * out as it did the first time, and nothing may be left at the end. All this is done in each of a
 * few variants, which differ in dtype, strides, destinations, threads, kernels and file system. */
#ifndef TESTS_FAULTS_SCRIPT_H
#define TESTS_FAULTS_SCRIPT_H

#include "robustness/faults/inject.h"
#include "robustness/faults/watch.h"

/* The context of a run, on a new runtime whose allocator can fail. It has the fixture's segments.
 */
extern tl_context *faulty_ctx;

/* The `error` for a call that has no context. */
extern tl_error report;

/* The block that follows is the script. A forked one runs in a child that inherited `faulty_ctx`.
 */
#define SCRIPT for (begin_script(__FILE__, __LINE__, false); next_run();)
#define FORKED_SCRIPT for (begin_script(__FILE__, __LINE__, true); next_run();)

/* A call that faults are injected into. CALL passes `faulty_ctx` first. */
#define CALL(function, ...) TRY(function, faulty_ctx, __VA_ARGS__)
#define TRY(function, ...)     \
    do {                       \
        begin_call(#function); \
    } while (!end_call(function(__VA_ARGS__)))

/* A script of one call. */
#define EACH(...)          \
    SCRIPT {               \
        CALL(__VA_ARGS__); \
    }                      \
    (void)0

/* A script that records one call on a tape, and takes the gradients of its tracked arguments (see
 * track_on). The macro adds the last argument, which is a `result` or an `out`. */
#define GRADIENTS(...)                          \
    SCRIPT {                                    \
        tl_tape *tape_ = begin_recording();     \
        tl_tensor **result_;                    \
        CALL(__VA_ARGS__, NEW_RESULT(result_)); \
        take_gradients(tape_, *result_);        \
    }                                           \
    (void)0

/* The two halves of that, for a longer script. */
tl_tape *begin_recording(void);
void take_gradients(tl_tape *tape, const tl_tensor *result);

/* Destroys a handle that came through OUT. Faults are injected there too. */
#define DROP(handle) drop_handle(handle)

void begin_script(const char *file, int line, bool forked);
bool next_run(void);
void begin_call(const char *function);
bool end_call(tl_status status);
void drop_handle(const void *handle);

#endif
