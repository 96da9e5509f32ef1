/* A script's handles on shared structures: creating, opening, using and destroying them. */
#include "robustness/fuzz/script/shared.h"

#include <string.h>

/* The first of each kind was created, and the others were opened. */
static void *handles[KINDS][3];

static struct held {
    void *handle;
    void (*destroy)(void *handle);
} held[4];

static const structure *const structures[] = {
    &shared_tensor, &shared_bundle, &shared_mutex, &shared_semaphore,       &shared_barrier,
    &shared_queue,  &shared_loader, &shared_board, &shared_writable_bundle, &shared_group};

const structure *any_structure(void) {
    return CHOOSE_FROM(structures);
}

static void replace_held(struct held *place, struct held next) {
    if (place->handle != NULL) {
        place->destroy(place->handle);
    }
    *place = next;
}

void hold(void *handle, void (*destroy)(void *handle)) {
    replace_held(&CHOOSE_FROM(held), (struct held){handle, destroy});
}

static const char *name_of(const structure *which) {
    return text_like(tl_segment_kind_name(which->kind));
}

static unsigned handle_flags(tl_segment_kind kind) {
    return kind <= TL_SEGMENT_BUNDLE || kind == TL_SEGMENT_WRITABLE_BUNDLE ? TL_SHARED_READ_ONLY
           : kind == TL_SEGMENT_QUEUE ? TL_SHARED_NO_ZEROING | TL_SHARED_WAIT_FOR_HELD
                                      : 0;
}

const tl_shared_options *creating_options(tl_segment_kind kind) {
    static bool created;
    return SIZED(tl_shared_options, .created = OR_NULL(&created),
                 .metadata_bytes = kind == TL_SEGMENT_BOARD ? 64 * choose(4) : 0,
                 .flags = flags_of(TL_SHARED_PERSISTENT | TL_SHARED_OR_OPEN | TL_SHARED_REPLACE |
                                   handle_flags(kind)));
}

static void replace(const structure *which, size_t index, void *handle) {
    which->destroy(handles[which->kind][index], index == 0);
    handles[which->kind][index] = handle;
}

static void create(const structure *which) {
    void *handle;
    which->create(name_of(which), &handle);
    if (handle != NULL) {
        replace(which, 0, handle);
    }
}

void ensure(const structure *which) {
    if (handles[which->kind][0] == NULL) {
        create(which);
    }
}

bool reopen(const structure *which) {
    void *handle;
    uint64_t flags = flags_of(handle_flags(which->kind));
    bool opened = step(
        which->open(name_of(which), SIZED(tl_shared_options, .flags = flags), out_to(&handle)));
    replace(which, 1 + choose(2), handle);
    return opened;
}

void exercise(const structure *which) {
    void **of_kind = handles[which->kind];
    for (unsigned count = 1 + choose(8); count > 0; count--) {
        size_t index = choose(3);
        index = of_kind[index] != NULL ? index
                : of_kind[1] != NULL   ? 1
                : of_kind[2] != NULL   ? 2
                                       : 0;
        which->use(OR_NULL(of_kind[index]), index == 0);
    }
}

static void read_listing(const tl_listing *listing) {
    size_t count = tl_listing_count(listing);
    REQUIRE(tl_listing_get(listing, count) == NULL);
    for (size_t index = 0; index < count; index++) {
        const tl_segment_info *info = tl_listing_get(listing, index);
        REQUIRE(index == 0 || strcmp(tl_listing_get(listing, index - 1)->file, info->file) < 0);
        REQUIRE(strlen(info->name) <= TL_MAX_SHARED_NAME && info->kind < KINDS);
        REQUIRE(strlen(info->shared_namespace) <= TL_MAX_NAMESPACE);
        REQUIRE(strcmp(tl_segment_state_name(info->state), "unknown") != 0);
        for (size_t field = 0; field < info->field_count; field++) {
            const tl_field *each = &info->fields[field];
            REQUIRE(is_utf8(each->name) && tl_dtype_size(each->dtype) && each->rank <= TL_MAX_RANK);
        }
        record(info->kind + 16 * info->state + 256 * info->bytes);
    }
}

void keep_house(const structure *which) {
    tl_listing *listing = NULL;
    unsigned kind = choose(4);
    step(kind == 0   ? tl_shared_inspect(ctx, name_of(which), out_to(&listing))
         : kind == 1 ? tl_shared_list(ctx, flags_of(TL_ALL_NAMESPACES), out_to(&listing))
         : kind == 2 ? tl_shared_sweep(ctx, flags_of(TL_ALL_NAMESPACES), out_to(&listing))
                     : tl_shared_unlink(ctx, name_of(which)));
    read_listing(listing);
    tl_listing_destroy(listing);
}

static void share(void) {
    const structure *which = any_structure();
    ensure(which);
    unsigned change = choose(8);
    if (change < 4) {
        reopen(which);
    } else if (change == 4) {
        create(which);
    } else if (change == 5) {
        replace(which, choose(3), NULL);
    } else if (change == 6) {
        keep_house(which);
    }
    exercise(which);
}

static void finish(void) {
    for (size_t index = 0; index < COUNT_OF(structures) * 3; index++) {
        replace(structures[index / 3], index % 3, NULL);
    }
    for (size_t index = 0; index < COUNT_OF(held); index++) {
        replace_held(&held[index], (struct held){0});
    }
}

FAMILY(shared_family, finish, share, share, share);
