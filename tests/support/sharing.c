/* Shorthand for tests of shared memory. */
#include "support/sharing.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

void check_call(const tl_context *context, tl_status got, tl_status status, const char *call,
                const char *file, int line) {
    if (got != status) {
        dprintf(STDERR_FILENO, "got %s, not %s: %s\n", tl_status_name(got), tl_status_name(status),
                tl_context_error(context));
        check_failed(call, file, line);
    }
}

tl_context *context_in(const char *directory, const char *shared_namespace) {
    tl_runtime_options options = {.size = sizeof options,
                                  .flags = shared_namespace ? 0 : TL_RUNTIME_PRIVATE_NAMESPACE,
                                  .shared_directory = directory,
                                  .shared_namespace = shared_namespace};
    tl_runtime *own;
    tl_context *context;
    CHECK(tl_runtime_create(&options, NULL, &own) == TL_OK);
    CHECK(tl_context_create(own, NULL, NULL, &context) == TL_OK);
    tl_runtime_destroy(own);
    return context;
}

tl_context *context_beside(const tl_context *other) {
    const tl_runtime *theirs = tl_context_runtime(other);
    return context_in(tl_runtime_shared_directory(theirs), tl_runtime_shared_namespace(theirs));
}

tl_tensor *new_counters(tl_context *context, const char *name, int64_t count) {
    tl_tensor *counters;
    CHECK_OK(context, tl_shared_create(context, name, TL_I64, &count, 1, NULL, &counters));
    return counters;
}

tl_tensor *open_tensor(tl_context *context, const char *name) {
    tl_tensor *opened;
    CHECK_OK(context, tl_shared_open(context, name, NULL, &opened));
    return opened;
}

size_t count_segments(tl_context *context) {
    tl_listing *listing;
    CHECK_OK(context, tl_shared_list(context, 0, &listing));
    size_t count = tl_listing_count(listing);
    tl_listing_destroy(listing);
    return count;
}

size_t sweep_segments(tl_context *context) {
    tl_listing *swept;
    CHECK_OK(context, tl_shared_sweep(context, 0, &swept));
    size_t count = tl_listing_count(swept);
    tl_listing_destroy(swept);
    return count;
}

const char *segment_path(tl_context *context, const char *name) {
    static char path[PATH_MAX];
    tl_listing *listing;
    CHECK_OK(context, tl_shared_inspect(context, name, &listing));
    snprintf(path, sizeof path, "%s/%s", tl_runtime_shared_directory(tl_context_runtime(context)),
             tl_listing_get(listing, 0)->file);
    tl_listing_destroy(listing);
    return path;
}

void stamp_tensor(tl_tensor *x, int64_t stamp) {
    int64_t *data = tl_tensor_data_mut(x);
    for (int64_t index = 0, count = tl_tensor_count(x); index < count; index++) {
        data[index] = stamp;
    }
}

int64_t stamp_of_tensor(const tl_tensor *x) {
    const int64_t *data = tl_tensor_data(x);
    for (int64_t index = 0, count = tl_tensor_count(x); index < count; index++) {
        CHECK(data[index] == data[0]);
    }
    return data[0];
}

const tl_field stamped_fields[STAMPED_FIELDS] = {{"head", TL_I64, 0, {0}},
                                                 {"body", TL_I64, 2, {2, 3}}};

void stamp_slot(tl_context *context, const tl_slot *slot, int64_t stamp) {
    for (int field = 0; field < STAMPED_FIELDS; field++) {
        tl_tensor *x;
        CHECK_OK(context, tl_slot_get(context, slot, stamped_fields[field].name, &x));
        stamp_tensor(x, stamp);
        tl_tensor_destroy(x);
    }
}

/* The stamp that both tensors must have. Destroys both. */
static int64_t common_stamp(tl_tensor *head, tl_tensor *body) {
    int64_t stamp = stamp_of_tensor(head);
    CHECK(stamp_of_tensor(body) == stamp);
    tl_tensor_destroy(head);
    tl_tensor_destroy(body);
    return stamp;
}

int64_t stamp_of_slot(tl_context *context, const tl_slot *slot) {
    tl_tensor *head, *body;
    CHECK_OK(context, tl_slot_get(context, slot, "head", &head));
    CHECK_OK(context, tl_slot_get(context, slot, "body", &body));
    return common_stamp(head, body);
}

tl_bundle *stamped_bundle(tl_context *context, int64_t stamp) {
    tl_bundle *bundle;
    CHECK_OK(context, tl_bundle_create(context, &bundle));
    for (const tl_field *field = stamped_fields; field < stamped_fields + STAMPED_FIELDS; field++) {
        tl_tensor *x;
        CHECK_OK(context, tl_tensor_zeros(context, field->dtype, field->shape, field->rank, &x));
        stamp_tensor(x, stamp);
        CHECK_OK(context, tl_bundle_add(context, bundle, field->name, x));
        tl_tensor_destroy(x);
    }
    return bundle;
}

int64_t stamp_of_bundle(tl_context *context, const tl_bundle *bundle) {
    tl_tensor *head, *body;
    CHECK_OK(context, tl_bundle_get(context, bundle, "head", &head));
    CHECK_OK(context, tl_bundle_get(context, bundle, "body", &body));
    return common_stamp(head, body);
}

tl_status send_stamp(tl_context *context, tl_queue *queue, int64_t timeout_ns, int64_t stamp) {
    tl_slot *slot;
    tl_status status = tl_queue_reserve(context, queue, timeout_ns, &slot);
    if (status == TL_OK) {
        stamp_slot(context, slot, stamp);
        status = tl_slot_commit(context, slot);
    }
    tl_slot_destroy(slot);
    return status;
}

tl_status receive_stamp(tl_context *context, tl_queue *queue, int64_t timeout_ns, int64_t *stamp) {
    tl_slot *slot;
    tl_status status = tl_queue_pop(context, queue, timeout_ns, &slot);
    *stamp = status == TL_OK ? stamp_of_slot(context, slot) : -1;
    tl_slot_destroy(slot);
    return status;
}

tl_status publish_stamp(tl_context *context, tl_board *board, int64_t stamp, uint64_t *version) {
    tl_bundle *bundle = stamped_bundle(context, stamp);
    tl_status status = tl_board_publish(context, board, bundle, version);
    tl_bundle_destroy(bundle);
    return status;
}

tl_status load_stamped(void *user, tl_context *context, uint64_t epoch, int64_t index,
                       tl_slot *sample, tl_error *error) {
    (void)user, (void)error;
    stamp_slot(context, sample, 1000 * (int64_t)epoch + index);
    return TL_OK;
}

void check_stamped_batch(tl_context *context, const tl_slot *batch, uint64_t epoch) {
    int64_t count = (int64_t)tl_slot_sample_count(batch);
    for (int field = 0; field < STAMPED_FIELDS; field++) {
        tl_tensor *x, *row;
        CHECK_OK(context, tl_slot_get(context, batch, stamped_fields[field].name, &x));
        CHECK(tl_tensor_rank(x) == stamped_fields[field].rank + 1 &&
              tl_tensor_shape(x)[0] == count);
        for (int64_t index = 0; index < count; index++) {
            CHECK_OK(context, tl_tensor_select(context, x, 0, index, &row));
            CHECK(stamp_of_tensor(row) == 1000 * (int64_t)epoch + tl_slot_indices(batch)[index]);
            tl_tensor_destroy(row);
        }
        tl_tensor_destroy(x);
    }
}

typedef struct thread {
    pthread_t id;
    thread_fn *body;
    void *user;
    int number;
} thread;

static void *start_thread(void *argument) {
    const thread *own = argument;
    own->body(own->user, own->number);
    return NULL;
}

void run_threads(int count, thread_fn *body, void *user) {
    thread threads[64];
    CHECK(count <= 64);
    for (int number = 0; number < count; number++) {
        threads[number] = (thread){.body = body, .user = user, .number = number};
        CHECK(pthread_create(&threads[number].id, NULL, start_thread, &threads[number]) == 0);
    }
    for (int number = 0; number < count; number++) {
        CHECK(pthread_join(threads[number].id, NULL) == 0);
    }
}
