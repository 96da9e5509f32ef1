/* A loader in a directory that is often full, while its workers are killed at random moments. */
#include "support/loading.h"
#include "support/mounts.h"
#include "support/ragged.h"

enum { SHARDS = 3, BATCH = 2, ITEMS = 33, EPOCHS = 4, MIB = 1 << 20 };

static const int64_t shard_lengths[SHARDS] = {17, 4, 12};

/* A batch takes up to 1.1 MiB, and regions of every size up to that. */
static int64_t any_length(int64_t index) {
    uint64_t state = (uint64_t)index;
    return (int64_t)pick(&state, index % 4 == 0 ? 100 : MIB / 17);
}

static void create(bool is_stream) {
    static listed_stream listed = {shard_lengths, load_ragged, NULL, NULL};
    static tl_stream callbacks;
    tl_loader_options options =
        LOADER(.workers = 3, .attempts = UINT32_MAX, .pad_values = ragged_pads);
    callbacks = callbacks_of(&listed);
    streamed = is_stream ? &callbacks : NULL;
    loader_fields = (field_list){ragged_fields, RAGGED_FIELDS, check_ragged_batch};
    ragged_length = any_length;
    if (is_stream) {
        CHECK_OK(ctx, tl_loader_create_stream(ctx, "l", ragged_fields, RAGGED_FIELDS, SHARDS, BATCH,
                                              &options, &loader));
    } else {
        create_loader(load_ragged, ITEMS, BATCH, options);
    }
    while (worker_count < options.workers) {
        add_worker();
    }
}

static void disturb(uint64_t *state) {
    if (pick(state, 4) == 0) {
        size_t victim = pick(state, worker_count);
        sleep_ns((int64_t)pick(state, MILLISECONDS / 2));
        kill_child(workers[victim]);
        workers[victim] = workers[--worker_count];
        add_worker();
    }
    if (pick(state, 16) == 0) {
        tl_loader_position position = {.size = sizeof position};
        CHECK_OK(ctx, tl_loader_tell(ctx, loader, &position));
        CHECK_OK(ctx, tl_loader_seek(ctx, loader, &position));
    }
}

static void check_order(bool is_stream, const int64_t *indices) {
    size_t at = 0;
    for (int64_t batch = 0; at < ITEMS; batch++) {
        int64_t shards = is_stream ? SHARDS : 1, shard = batch % shards;
        int64_t first = batch / shards * BATCH, end = is_stream ? shard_lengths[shard] : ITEMS;
        for (int64_t item = first; item < first + BATCH && item < end; item++) {
            CHECK(indices[at++] == item * shards + shard);
        }
    }
}

static void run_epochs(void *unused) {
    (void)unused;
    uint64_t state = 1;
    for (int is_stream = 0; is_stream <= 1; is_stream++) {
        create(is_stream);
        for (uint64_t epoch = 0; epoch < EPOCHS; epoch++) {
            int64_t indices[ITEMS + BATCH];
            size_t count = 0;
            CHECK_OK(ctx, tl_loader_start_epoch(ctx, loader, epoch));
            for (tl_status status;
                 (status = next_batch(epoch, indices, &count)) != TL_ERR_CLOSED;) {
                CHECK_OK(ctx, status == TL_ERR_PEER_DIED ? TL_OK : status);
                CHECK(count <= ITEMS);
                disturb(&state);
            }
            CHECK(count == ITEMS);
            check_order(is_stream, indices);
        }
        stop_loader();
    }
}

SHM_TEST(loader_pressure, no_batch_is_lost_or_refused_while_one_fits) {
    if (!run_on_private_tmpfs(SEGMENTS, "size=1300k", run_epochs)) {
        cr_skip_test("no mount namespace");
    }
}
