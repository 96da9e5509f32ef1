/* Creating, opening and leaving a group. A rank's seat is taken once, and never given back. */
#include "shm/group/round.h"
#include "shm/segment/member.h"
#include "shm/segment/probe.h"
#include "shm/segment/wait.h"

#include <errno.h>

static tl_word *owner_of(const tl_segment *segment, uint32_t rank) {
    return &((tl_group_control *)segment->control)->seats[rank].owner;
}

static tl_status check_rank(tl_context *ctx, uint32_t rank, uint32_t size) {
    TL_REQUIRE(ctx, rank < size, TL_ERR_ARGUMENT,
               "rank is %" PRIu32 ", and must be below the group's size, %" PRIu32, rank, size);
    return TL_OK;
}

static tl_status take_seat(tl_context *ctx, tl_segment *segment, const void *argument) {
    const tl_group *group = argument;
    TL_TRY(check_rank(ctx, group->rank, segment->layout.contents.capacity));
    tl_member *member;
    TL_TRY(tl_member_of(ctx, &segment->mapping, &member));
    TL_REQUIRE(ctx,
               atomic_compare_exchange_strong(owner_of(segment, group->rank), &(uint64_t){0},
                                              tl_word_of(member->id, 0)),
               TL_ERR_EXISTS, "%s already has a rank %" PRIu32,
               tl_quote(segment->mapping.name).text, group->rank);
    return TL_OK;
}

/* A rank that is late for a broken group still joins it, and so learns of the death. Otherwise it
 * would wait in a new group for ranks that have given up. `group->size` is zero if any will do. */
static bool is_late_for(const tl_segment *segment, const tl_group *group) {
    uint32_t size = segment->layout.contents.capacity;
    return (group->size == 0 || group->size == size) && group->rank < size &&
           atomic_load(owner_of(segment, group->rank)) == 0;
}

/* Unlinks a broken group that has the name. What else may have it is for the caller to report. */
static tl_status free_name(tl_context *ctx, const char *name, const tl_group *group,
                           bool may_join) {
    tl_segment *old;
    tl_status status = tl_segment_open(ctx, name, TL_SEGMENT_GROUP, NULL, &old);
    if (status == TL_ERR_NOT_FOUND || status == TL_ERR_FORMAT || status == TL_ERR_VERSION) {
        return TL_OK;
    }
    TL_TRY(status);
    if ((may_join && is_late_for(old, group)) || !tl_probe_group(old)) {
        return TL_OK;
    }
    tl_backoff backoff = tl_backoff_for_removal();
    tl_backoff_watch(&backoff, ctx);
    int error;
    do {
        error = tl_segment_drop_name(old);
    } while (error == EAGAIN && tl_back_off(&backoff));
    TL_TRY(tl_check_backoff(ctx, &backoff, name));
    return error == 0 || error == ENOENT ? TL_OK : tl_fail_lookup(ctx, name, error);
}

static tl_status new_handle(tl_context *ctx, uint32_t rank, uint32_t size, tl_group **out) {
    tl_group *group = tl_object_allocate(ctx, sizeof *group);
    TL_TRY(tl_allocated(group));
    group->process = tl_process_number(ctx->runtime);
    group->rank = rank;
    group->size = size;
    *out = group;
    return tl_destroy_on_failure(ctx, tl_object_release, group);
}

/* A creator takes its seat before the name appears. Nothing may fail after either. */
static tl_status return_seated(tl_context *ctx, tl_group *group, tl_segment *segment,
                               tl_group **out) {
    TL_TRY(segment->created ? TL_OK : take_seat(ctx, segment, group));
    group->segment = tl_segment_retain(segment);
    group->size = segment->layout.contents.capacity;
    *out = group;
    return TL_OK;
}

static tl_status create(tl_context *ctx, const char *name, uint32_t rank, uint32_t size,
                        const tl_shared_options *given, tl_group **out) {
    tl_shared_options options;
    TL_TRY(tl_read_shared_options(ctx, given, TL_SEGMENT_GROUP, true, &options));
    TL_REQUIRE(ctx, (options.flags & TL_SHARED_PERSISTENT) == 0, TL_ERR_ARGUMENT,
               "a group cannot be persistent");
    TL_TRY(TL_CHECK_COUNT(ctx, "size", size, TL_MAX_PARTICIPANTS));
    TL_TRY(check_rank(ctx, rank, size));
    tl_group *group;
    TL_TRY(new_handle(ctx, rank, size, &group));
    if ((options.flags & TL_SHARED_REPLACE) == 0) {
        TL_TRY(free_name(ctx, name, group, options.flags & TL_SHARED_OR_OPEN));
    }
    tl_contents contents = {.kind = TL_SEGMENT_GROUP, .capacity = size};
    tl_segment *segment;
    TL_TRY(tl_segment_create(ctx, name, &contents, take_seat, group, given, &segment));
    return return_seated(ctx, group, segment, out);
}

tl_status tl_group_create(tl_context *ctx, const char *name, uint32_t rank, uint32_t size,
                          const tl_shared_options *options, tl_group **out) {
    return TL_CALL_OUT(ctx, "group_create", out, create(ctx, name, rank, size, options, out));
}

static tl_status open_group(tl_context *ctx, const char *name, uint32_t rank,
                            const tl_shared_options *given, tl_group **out) {
    tl_shared_options options;
    TL_TRY(tl_read_shared_options(ctx, given, TL_SEGMENT_GROUP, false, &options));
    tl_group *group;
    TL_TRY(new_handle(ctx, rank, 0, &group));
    TL_TRY(free_name(ctx, name, group, true));
    tl_segment *segment;
    TL_TRY(tl_segment_open(ctx, name, TL_SEGMENT_GROUP, given, &segment));
    return return_seated(ctx, group, segment, out);
}

tl_status tl_group_open(tl_context *ctx, const char *name, uint32_t rank,
                        const tl_shared_options *options, tl_group **out) {
    return TL_CALL_OUT(ctx, "group_open", out, open_group(ctx, name, rank, options, out));
}

void tl_group_destroy(tl_group *group) {
    if (group == NULL) {
        return;
    }
    if (group->process == tl_process_number(group->segment->mapping.runtime)) {
        tl_break_group(group->segment, TL_RANK_LEFT, group->rank);
    }
    tl_segment_release(group->segment);
    tl_object_release(group);
}

uint32_t tl_group_rank(const tl_group *group) {
    return group != NULL ? group->rank : 0;
}

uint32_t tl_group_size(const tl_group *group) {
    return group != NULL ? group->size : 0;
}
