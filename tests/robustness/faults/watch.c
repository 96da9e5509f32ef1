/* Making a script's arguments, and taking digests of them through the fixture's context, which has
 * no faults. */
#include "robustness/faults/inject.h"
#include "shm/loader/worker.h"

#include "robustness/faults/watch.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

typedef struct watched {
    watched_kind kind;
    bool owned, is_out, is_result;
    void *handle;
    tl_tensor *tracked; /* a tracked handle on the same elements, or NULL */
    void *variable;     /* where the current call puts the handle, if not in `handle` */
    uint64_t digest, value[16];
} watched;

enum { MOST_WATCHED = 96 };

static watched all[MOST_WATCHED];
static tl_field result_forms[MOST_WATCHED];
static size_t count, count_before_call;
static uint64_t files_before_call;
static tl_dtype float_dtype;
static bool scrambles, gives_destinations;
static tl_context *recorder;
static tl_tape *tracking;

static uint64_t mix(uint64_t digest, uint64_t word) {
    digest = (digest ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return (digest ^ digest >> 29) + 1;
}

static uint64_t mix_bytes(uint64_t digest, const void *data, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, bytes - at < sizeof word ? bytes - at : sizeof word);
        digest = mix(digest, word);
    }
    return mix(digest, bytes);
}

static uint64_t mix_text(uint64_t digest, const char *text) {
    return mix_bytes(digest, text, strlen(text));
}

static uint64_t mix_tensor(uint64_t digest, const tl_tensor *x) {
    size_t size = tl_dtype_size(tl_tensor_dtype(x)), elements = (size_t)tl_tensor_count(x);
    digest = mix(digest, tl_tensor_dtype(x));
    digest = mix_bytes(digest, tl_tensor_shape(x), tl_tensor_rank(x) * sizeof(int64_t));
    if (tl_tensor_is_contiguous(x)) {
        return mix_bytes(digest, tl_tensor_data(x), elements * size);
    }
    for (size_t index = 0; index < elements; index++) {
        digest = mix_bytes(digest, element_address(x, (int64_t)index), size);
    }
    return digest;
}

/* `*x` is what a call with this status gave. */
static uint64_t mix_and_destroy(uint64_t digest, tl_status status, tl_tensor *const *x) {
    digest = status == TL_OK ? mix_tensor(digest, *x) : mix(digest, status);
    tl_tensor_destroy(*x);
    return digest;
}

static uint64_t digest_of_bundle(const tl_bundle *bundle) {
    uint64_t digest = tl_bundle_skipped_count(bundle);
    tl_tensor *x;
    for (size_t index = 0; index < tl_bundle_count(bundle); index++) {
        const char *name = tl_bundle_name(bundle, index);
        tl_block_format format = tl_bundle_block_format(bundle, name);
        tl_status status =
            (format != 0 ? tl_bundle_get_blocks : tl_bundle_get)(ctx, bundle, name, &x);
        digest = mix_and_destroy(mix_text(digest + format, name), status, &x);
    }
    for (size_t index = 0; index < tl_bundle_metadata_count(bundle); index++) {
        const char *key = tl_bundle_metadata_key(bundle, index);
        digest = mix_text(mix_text(digest, key), tl_bundle_metadata(bundle, key));
    }
    return digest;
}

static uint64_t digest_of_slot(const tl_slot *held) {
    uint64_t digest =
        mix_bytes(0, tl_slot_indices(held), tl_slot_sample_count(held) * sizeof(int64_t));
    tl_tensor *x;
    for (size_t index = 0; index < tl_slot_field_count(held); index++) {
        const char *name = tl_slot_field(held, index)->name;
        digest = mix_and_destroy(digest, tl_slot_get(ctx, held, name, &x), &x);
    }
    return digest;
}

static uint64_t digest_of_listing(const tl_listing *listing) {
    uint64_t digest = 0;
    for (size_t index = 0; index < tl_listing_count(listing); index++) {
        const tl_segment_info *info = tl_listing_get(listing, index);
        digest = mix(mix(mix_text(digest, info->name), info->kind), info->state);
    }
    return digest;
}

static uint64_t digest_of(const watched *it) {
    tl_queue_counts counts = {.size = sizeof counts};
    uint32_t permits;
    switch (it->kind) {
    case KIND_value:
        return mix_bytes(0, it->value, sizeof it->value);
    case KIND_tensor:
        return mix_tensor(0, it->handle);
    case KIND_bundle:
        return digest_of_bundle(it->handle);
    case KIND_writable_bundle:
        return digest_of_bundle(tl_writable_bundle_view(it->handle));
    case KIND_slot:
        return digest_of_slot(it->handle);
    case KIND_listing:
        return digest_of_listing(it->handle);
    case KIND_context:
        return mix(tl_context_threads(it->handle), tl_context_cpus(it->handle, NULL, 0));
    case KIND_worker: /* one that joined and then failed to open would count as dead */
        return ((tl_loader_control *)((tl_worker *)it->handle)->segment->control)->workers.joined;
    case KIND_board:
        return tl_board_version(it->handle);
    case KIND_semaphore:
        CHECK_OK(ctx, tl_semaphore_available(ctx, it->handle, &permits));
        return permits;
    case KIND_queue:
        CHECK_OK(ctx, tl_queue_count(ctx, it->handle, &counts));
        return mix(mix(mix(0, counts.writing), counts.ready), counts.reading);
    default:
        return 0;
    }
}

/* Of the names and contents in the working directory. */
static uint64_t digest_of_files(void) {
    struct dirent **names;
    uint64_t digest = 0;
    int name_count = scandir(".", &names, NULL, alphasort);
    for (int index = 0; index < name_count; index++) {
        const char *name = names[index]->d_name;
        size_t bytes = 0;
        if (name[0] != '.' && strcmp(name, SEGMENTS) != 0) {
            const char *data = read_file(name, &bytes);
            digest = mix_bytes(mix_text(digest, name), data, bytes);
        }
        free(names[index]);
    }
    free(names);
    return digest;
}

static watched *add(watched_kind kind) {
    CHECK(count < MOST_WATCHED);
    all[count] = (watched){.kind = kind};
    return &all[count++];
}

tl_tensor *watch_constant(tl_dtype dtype, const int64_t *shape, size_t rank) {
    injection *plan = arm(NULL);
    tl_tensor *x = zeros(dtype != 0 ? dtype : float_dtype, shape, rank);
    uint64_t seed = count;
    for (int64_t index = 0; index < tl_tensor_count(x); index++) {
        double value = (double)pick(&seed, 64) / 64;
        set_element(x, index, dtype <= TL_BF16 ? value : value < 0.5);
    }
    watched *it = add(KIND_tensor);
    it->handle = scrambles ? scrambled(x, count) : x;
    it->digest = digest_of(it);
    arm(plan);
    return it->handle;
}

void track_on(tl_context *context, tl_tape *tape) {
    recorder = context;
    tracking = tape;
    float_dtype = float_dtype == TL_F64 ? TL_F64 : TL_F32;
}

tl_tensor *watch_tracked(tl_dtype dtype, const int64_t *shape, size_t rank) {
    const tl_tensor *x = watch_constant(dtype, shape, rank);
    injection *plan = arm(NULL);
    CHECK_OK(recorder, tl_tape_watch(recorder, tracking, x, &all[count - 1].tracked));
    arm(plan);
    return all[count - 1].tracked;
}

tl_tensor *watch_tensor(tl_dtype dtype, const int64_t *shape, size_t rank) {
    return (tracking != NULL && dtype == 0 ? watch_tracked : watch_constant)(dtype, shape, rank);
}

const tl_tensor *tracked_at(size_t index) {
    for (const watched *it = all; it < all + count; it++) {
        if (it->tracked != NULL && index-- == 0) {
            return it->tracked;
        }
    }
    return NULL;
}

/* The variable starts as something other than NULL. */
void *watch_out(watched_kind kind, void *variable) {
    watched *it = add(kind);
    it->is_out = true;
    it->owned = kind != KIND_unread;
    it->variable = variable != NULL ? variable : &it->handle;
    return memcpy(it->variable, &it, sizeof it);
}

tl_tensor **watch_result(void) {
    const tl_field *form = &result_forms[count];
    if (gives_destinations) {
        watch_constant(form->dtype, form->shape, form->rank);
    } else {
        add(KIND_tensor)->owned = true;
    }
    all[count - 1].is_result = true;
    return (tl_tensor **)&all[count - 1].handle;
}

tl_tensor **watch_new_result(void) {
    add(KIND_tensor)->owned = true;
    return (tl_tensor **)&all[count - 1].handle;
}

void *watch_value(size_t size) {
    watched *it = add(KIND_value);
    it->value[0] = size != 0 ? size : UINT64_C(0x4242424242424242);
    it->digest = digest_of(it);
    return it->value;
}

void start_watching(tl_dtype floats, bool scramble, bool destinations) {
    count = 0;
    tracking = NULL;
    float_dtype = floats;
    scrambles = scramble;
    gives_destinations = destinations;
}

static bool is_there(const watched *it) {
    return it->handle != NULL || it->kind == KIND_value;
}

void note_before_call(void) {
    count_before_call = count;
    files_before_call = digest_of_files();
    for (watched *it = all; it < all + count; it++) {
        it->digest = is_there(it) ? digest_of(it) : 0;
    }
}

static void receive(watched *it) {
    if (it->variable != NULL) {
        memmove(&it->handle, it->variable, sizeof it->handle);
        it->variable = NULL;
    }
}

const char *note_failure(void) {
    const char *change = digest_of_files() != files_before_call ? "changed a file" : NULL;
    for (watched *it = all; it < all + count; it++) {
        receive(it);
        if (it >= all + count_before_call && (it->is_out || it->owned)) {
            change = it->handle != NULL ? "left an out or a result that is not NULL" : change;
        } else if (is_there(it) && digest_of(it) != it->digest) {
            change = "changed an argument";
        }
        tl_tensor_destroy(it >= all + count_before_call ? it->tracked : NULL);
    }
    count = count_before_call;
    return change;
}

uint64_t note_success(void) {
    uint64_t digest = digest_of_files();
    for (size_t index = 0; index < count; index++) {
        watched *it = &all[index];
        receive(it);
        digest = mix(digest, is_there(it) ? digest_of(it) : 0);
        if (it->is_result && it->handle != NULL) {
            tl_field *form = &result_forms[index];
            *form = (tl_field){.dtype = tl_tensor_dtype(it->handle),
                               .rank = (uint32_t)tl_tensor_rank(it->handle)};
            memcpy(form->shape, tl_tensor_shape(it->handle), form->rank * sizeof *form->shape);
        }
    }
    return digest;
}

#define DESTROY(name)                    \
    case KIND_##name:                    \
        tl_##name##_destroy(it->handle); \
        break;

static void destroy(watched *it) {
    switch (it->owned ? it->kind : KIND_unread) {
        HANDLES(DESTROY)
    default:
        break;
    }
    tl_tensor_destroy(it->tracked);
    it->handle = it->tracked = NULL;
}

void destroy_watched(const void *handle) {
    for (watched *it = all; it < all + count; it++) {
        if (it->handle == handle) {
            destroy(it);
        }
    }
}

void destroy_all_watched(void) {
    while (count > 0) {
        destroy(&all[--count]);
    }
}
