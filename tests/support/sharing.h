/* Shorthand for tests of shared memory. Failures go through CHECK and not through Criterion, so all
 * of it works in children and threads too. */
#ifndef TESTS_SUPPORT_SHARING_H
#define TESTS_SUPPORT_SHARING_H

#include "support/process.h"
#include "tenlane.h"

/* `call`, made in `context`, gives `status`. If not, the context's message is printed. */
#define CHECK_STATUS(context, call, status) \
    check_call(context, call, status, #call, __FILE__, __LINE__)
#define CHECK_OK(context, call) CHECK_STATUS(context, call, TL_OK)
void check_call(const tl_context *context, tl_status got, tl_status status, const char *call,
                const char *file, int line);

#define SHARED_OPTIONS(...) (&(tl_shared_options){.size = sizeof(tl_shared_options), __VA_ARGS__})

/* A one-thread context on a runtime of its own. A NULL directory is the default one, and a NULL
 * namespace is a private one. */
tl_context *context_in(const char *directory, const char *shared_namespace);

/* The same, with the directory and namespace of `other`. */
tl_context *context_beside(const tl_context *other);

/* A shared i64 tensor of `count` zeros. */
tl_tensor *new_counters(tl_context *context, const char *name, int64_t count);
tl_tensor *open_tensor(tl_context *context, const char *name);

/* The number of segments in the context's namespace. */
size_t count_segments(tl_context *context);
/* Sweeps that namespace, and gives the number of segments that were removed. */
size_t sweep_segments(tl_context *context);

/* The path of a segment's file. The text lasts until the next call. */
const char *segment_path(tl_context *context, const char *name);

/* A stamped tensor has the same i64 in every element, so that a torn write shows. Reading the stamp
 * checks that. */
void stamp_tensor(tl_tensor *x, int64_t stamp);
int64_t stamp_of_tensor(const tl_tensor *x);

/* The same for slots of `stamped_fields`, and for bundles of such tensors. */
enum { STAMPED_FIELDS = 2 };
extern const tl_field stamped_fields[STAMPED_FIELDS];
void stamp_slot(tl_context *context, const tl_slot *slot, int64_t stamp);
int64_t stamp_of_slot(tl_context *context, const tl_slot *slot);
tl_bundle *stamped_bundle(tl_context *context, int64_t stamp);
int64_t stamp_of_bundle(tl_context *context, const tl_bundle *bundle);

tl_status send_stamp(tl_context *context, tl_queue *queue, int64_t timeout_ns, int64_t stamp);
tl_status receive_stamp(tl_context *context, tl_queue *queue, int64_t timeout_ns, int64_t *stamp);
tl_status publish_stamp(tl_context *context, tl_board *board, int64_t stamp, uint64_t *version);

/* A tl_sample_fn that stamps each sample with `1000 * epoch + index`, and the check of a batch. */
tl_status load_stamped(void *user, tl_context *context, uint64_t epoch, int64_t index,
                       tl_slot *sample, tl_error *error);
void check_stamped_batch(tl_context *context, const tl_slot *batch, uint64_t epoch);

/* Runs `body` on `count` threads at once, each with its number, and waits for them. */
typedef void thread_fn(void *user, int number);
void run_threads(int count, thread_fn *body, void *user);

#endif
