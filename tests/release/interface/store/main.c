/* store-samples FOLDER: writes a segment of each kind and a file of each format there, with the
 * contents that ../stored.c expects. It leaves the mutex locked, as a killed process would. */
#include "tenlane.h"

#include <stdio.h>
#include <unistd.h>

static tl_context *ctx;
static const tl_shared_options persistent = {.size = sizeof persistent,
                                             .flags = TL_SHARED_PERSISTENT};
static const tl_field fields[] = {{"id", TL_I64, 0, {0}}, {"pixels", TL_U8, 2, {2, 3}}};

static void must(tl_status status) {
    if (status != TL_OK) {
        fprintf(stderr, "store-samples: %s\n", tl_context_error(ctx));
        _exit(1);
    }
}

/* `[[first, first + 1, first + 2], [first + 3, ...]]`. */
static tl_tensor *counting(tl_dtype dtype, int64_t first) {
    tl_tensor *range, *matrix, *cast = NULL;
    must(tl_tensor_arange_int(ctx, TL_I64, first, first + 6, 1, &range));
    must(tl_tensor_view(ctx, range, (int64_t[]){2, 3}, 2, &matrix));
    must(tl_cast(ctx, matrix, dtype, &cast));
    return cast;
}

static tl_bundle *every_dtype(int64_t first) {
    tl_bundle *bundle;
    tl_tensor *scalar, *empty;
    must(tl_bundle_create(ctx, &bundle));
    for (tl_dtype dtype = TL_F32; dtype <= TL_BOOL; dtype++) {
        must(tl_bundle_add(ctx, bundle, tl_dtype_name(dtype), counting(dtype, first)));
    }
    must(tl_tensor_full(ctx, TL_F64, NULL, 0, -0.1, &scalar));
    must(tl_bundle_add(ctx, bundle, "scalar \"é\"", scalar));
    must(tl_tensor_zeros(ctx, TL_F32, (int64_t[]){1, 2, 3, 0, 5, 6, 7, 8}, 8, &empty));
    must(tl_bundle_add(ctx, bundle, "empty", empty));
    must(tl_bundle_set_metadata(ctx, bundle, "epoch", "3"));
    must(tl_bundle_set_metadata(ctx, bundle, "note", "naïve\n"));
    return bundle;
}

static void send_message(tl_queue *queue, int64_t id) {
    tl_slot *slot;
    tl_tensor *number, *pixels;
    must(tl_queue_reserve(ctx, queue, 0, &slot));
    must(tl_slot_get(ctx, slot, "id", &number));
    must(tl_slot_get(ctx, slot, "pixels", &pixels));
    must(tl_fill_int(ctx, id, number));
    must(tl_copy(ctx, counting(TL_U8, id), pixels));
    tl_tensor_destroy(number);
    tl_tensor_destroy(pixels);
    must(id == 2 ? tl_slot_commit_error(ctx, slot, "no disk") : tl_slot_commit(ctx, slot));
    tl_slot_destroy(slot);
}

/* Message 3 takes the slot of message 0, so the slots are not in the order of the messages. */
static void store_queue(void) {
    tl_queue *queue;
    tl_slot *first;
    must(tl_queue_create(ctx, "queue", fields, 2, 3, &persistent, &queue));
    for (int64_t id = 0; id < 3; id++) {
        send_message(queue, id);
    }
    must(tl_queue_pop(ctx, queue, 0, &first));
    tl_slot_destroy(first);
    send_message(queue, 3);
    tl_queue_destroy(queue);
}

static void store_locks(void) {
    tl_mutex *mutex;
    tl_guard *guard;
    tl_semaphore *semaphore;
    tl_barrier *barrier;
    must(tl_mutex_create(ctx, "mutex", &persistent, &mutex));
    must(tl_mutex_lock(ctx, mutex, 0, NULL, &guard));
    must(tl_semaphore_create(ctx, "semaphore", 2, 4, &persistent, &semaphore));
    must(tl_semaphore_post(ctx, semaphore));
    must(tl_semaphore_acquire(ctx, semaphore, 0, &guard));
    must(tl_barrier_create(ctx, "barrier", 2, &persistent, &barrier));
    must(tl_barrier_join(ctx, barrier));
}

int main(int count, char **arguments) {
    tl_runtime_options options = {
        .size = sizeof options, .shared_directory = ".", .shared_namespace = "test"};
    tl_runtime *runtime;
    if (count != 2 || chdir(arguments[1]) != 0 || tl_runtime_create(&options, NULL, &runtime) ||
        tl_context_create(runtime, NULL, NULL, &ctx)) {
        fputs("Usage: store-samples FOLDER\n", stderr);
        return 2;
    }
    tl_tensor *tensor;
    tl_bundle *bundle;
    tl_board *board;
    tl_loader *loader;
    must(tl_shared_create_from(ctx, "a/tensor é", counting(TL_F32, 0), &persistent, &tensor));
    must(tl_bundle_share(ctx, "bundle", every_dtype(0), &persistent, &bundle));
    must(tl_board_create(ctx, "board", every_dtype(9), 2, 1, &persistent, &board));
    must(tl_board_publish(ctx, board, every_dtype(0), NULL));
    store_queue();
    store_locks();
    must(tl_loader_create(ctx, "loader", fields, 2, 10, 4,
                          &(tl_loader_options){.size = sizeof(tl_loader_options), .workers = 1},
                          &loader));
    must(tl_bundle_save(ctx, bundle, "bundle.safetensors", NULL));
    must(tl_npy_save(ctx, tensor, "tensor.npy", NULL));
    _exit(0);
}
