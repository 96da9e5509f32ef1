/* Chaos in a loader. Worker 0 is the consumer. When it is killed, the others move to the loader of
 * the next one. */
#include "robustness/chaos/chaos.h"
#include "support/ragged.h"

#include <string.h>

enum { SAMPLES = 50, BATCH = 4, SHARDS = 4, MOST = 64 };

static tl_loader *loader;

/* A worker's scenario. The last two have samples of varying length. */
static enum { SHUFFLED, ORDERED, STREAMED } kind;

static const int64_t shard_lengths[SHARDS] = {13, 0, 8, 22};

/* One sample takes its batch past the smallest region. */
static int64_t mostly_short(int64_t index) {
    return index == 23 ? 33000 : index % 7;
}

/* Samples 0, 3, 6 and so on, around and around, in batches of 1, 2, 3 and 4 in turn. */
static tl_status give_order(void *user, tl_context *context, uint64_t epoch, tl_tensor **indices,
                            tl_tensor **batch_sizes, tl_error *error) {
    (void)user, (void)error;
    int64_t order[60], sizes[24];
    for (int64_t place = 0; place < 60; place++) {
        order[place] = (3 * place + (int64_t)epoch) % SAMPLES;
        sizes[place % 24] = 1 + place % BATCH;
    }
    CHECK_OK(context,
             tl_tensor_from_data(context, TL_I64, &(int64_t){60}, 1, order, sizeof order, indices));
    return tl_tensor_from_data(context, TL_I64, &(int64_t){24}, 1, sizes, sizeof sizes,
                               batch_sizes);
}

static void open_loader(int number) {
    tl_loader_options options = {.size = sizeof options,
                                 .workers = WORKERS - 1,
                                 .flags = TL_LOADER_REPLACE,
                                 .attempts = UINT32_MAX,
                                 .pad_values = ragged_pads,
                                 .order = kind == ORDERED ? give_order : NULL};
    options.flags |= kind == SHUFFLED ? TL_LOADER_SHUFFLE : 0;
    const tl_field *fields = kind == SHUFFLED ? stamped_fields : ragged_fields;
    size_t count = kind == SHUFFLED ? STAMPED_FIELDS : RAGGED_FIELDS;
    ragged_length = mostly_short;
    if (number == 0) {
        tl_status status;
        UNTIL_NOT_CANCELLED(status, kind == STREAMED
                                        ? tl_loader_create_stream(ctx, "loader", fields, count,
                                                                  SHARDS, BATCH, &options, &loader)
                                        : tl_loader_create(ctx, "loader", fields, count, SAMPLES,
                                                           BATCH, &options, &loader));
        CHECK_OK(ctx, status);
    }
}

static void open_ordered(int number) {
    kind = ORDERED;
    open_loader(number);
}

static void open_streamed(int number) {
    kind = STREAMED;
    open_loader(number);
}

/* Now and then it drops what was loaded ahead, by returning to where it is. */
static size_t consume_epoch(uint64_t epoch, int64_t *indices) {
    size_t count = 0;
    tl_slot *batch;
    CHECK_OK(ctx, tl_loader_start_epoch(ctx, loader, epoch));
    for (tl_status status; (status = tl_loader_next(ctx, loader, -1, &batch)) != TL_ERR_CLOSED;) {
        if (!was_cancelled(status) && status != TL_ERR_PEER_DIED) {
            CHECK_OK(ctx, status);
            dawdle();
            (kind == SHUFFLED ? check_stamped_batch : check_ragged_batch)(ctx, batch, epoch);
            size_t rows = tl_slot_sample_count(batch);
            CHECK(count + rows <= MOST);
            memcpy(indices + count, tl_slot_indices(batch), rows * sizeof *indices);
            count += rows;
            tl_slot_destroy(batch);
        }
        if (below(32) == 0) {
            tl_loader_position position = {.size = sizeof position};
            CHECK_OK(ctx, tl_loader_tell(ctx, loader, &position));
            CHECK_OK(ctx, tl_loader_seek(ctx, loader, &position));
        }
    }
    return count;
}

static void check_streamed(const int64_t *indices, size_t count) {
    size_t at = 0;
    for (int64_t batch = 0; batch < SHARDS * MOST / BATCH; batch++) {
        int64_t shard = batch % SHARDS, first = batch / SHARDS * BATCH;
        for (int64_t item = first; item < first + BATCH && item < shard_lengths[shard]; item++) {
            CHECK(at < count && indices[at++] == item * SHARDS + shard);
        }
    }
    CHECK(at == count);
}

static void check_epoch(void) {
    int64_t indices[MOST];
    uint64_t epoch = book->serial++, seen = 0;
    size_t count = consume_epoch(epoch, indices);
    if (kind == STREAMED) {
        check_streamed(indices, count);
        return;
    }
    for (size_t place = 0; place < count; place++) {
        CHECK(kind == SHUFFLED || (uint64_t)indices[place] == (3 * place + epoch) % SAMPLES);
        seen |= UINT64_C(1) << indices[place];
    }
    CHECK(count == (kind == SHUFFLED ? SAMPLES : 60) && seen == (UINT64_C(1) << SAMPLES) - 1);
}

static tl_status load_slowly(void *user, tl_context *context, uint64_t epoch, int64_t index,
                             tl_slot *sample, tl_error *error) {
    if (kind == SHUFFLED) {
        stamp_slot(context, sample, -1);
    }
    dawdle();
    return (kind == SHUFFLED ? load_stamped : load_ragged)(user, context, epoch, index, sample,
                                                           error);
}

static bool step_loader(int number) {
    if (number == 0) {
        check_epoch();
        return true;
    }
    tl_worker *worker;
    tl_status status;
    listed_stream listed = {.lengths = shard_lengths, .load = load_slowly};
    tl_stream stream = callbacks_of(&listed);
    UNTIL_NOT_CANCELLED(status,
                        tl_worker_open(ctx, "loader", SHARED_OPTIONS(.timeout_ns = -1), &worker));
    CHECK_OK(ctx, status);
    UNTIL_NOT_CANCELLED(status, kind == STREAMED
                                    ? tl_worker_run_stream(ctx, worker, &stream, -1)
                                    : tl_worker_run(ctx, worker, load_slowly, NULL, -1));
    CHECK_STATUS(ctx, status, TL_ERR_PEER_DIED);
    CHECK(open_readers == 0);
    tl_worker_destroy(worker);
    return false;
}

const scenario loader_scenario = {.name = "loader", .open = open_loader, .step = step_loader};
const scenario order_scenario = {.name = "order", .open = open_ordered, .step = step_loader};
const scenario stream_scenario = {.name = "stream", .open = open_streamed, .step = step_loader};
