/* The collective calls: their checks, and what each rank copies in each round. */
#include "shm/group/combine.h"
#include "tensor/copy.h"
#include "tensor/extent.h"
#include "tensor/result.h"

#include <string.h>

/* If all the ranks together have no more than this, the elements go with the requests, and the
 * call takes one round. */
enum { EAGER_BYTES = 8 * 1024 };

/* For each byte of one rank. */
#define COPY_CYCLES 0.06

typedef struct job {
    tl_collective call;
    const tl_tensor *const *given;
    size_t count;
    tl_tensor **results;        /* of an all-gather */
    tl_byte_stream target;      /* the call's stream, over the tensors that it writes */
    const tl_tensor **deferred; /* NULL, or destinations that get the target's copies at the end */
} job;

static bool receives(const tl_collective *call) {
    return call->kind != TL_GROUP_BROADCAST || call->parameter != call->group->rank;
}

static bool sends(const tl_collective *call) {
    return call->kind != TL_GROUP_BROADCAST || call->parameter == call->group->rank;
}

static tl_status check_parameter(tl_context *ctx, const tl_collective *call, tl_dtypes *allowed) {
    uint32_t value = call->parameter;
    *allowed = TL_ALL_DTYPES;
    if (call->kind == TL_GROUP_BROADCAST) {
        TL_REQUIRE(ctx, value < call->group->size, TL_ERR_ARGUMENT,
                   "root is %" PRIu32 ", and must be below the group's size, %" PRIu32, value,
                   call->group->size);
    } else if (call->kind == TL_GROUP_ALL_REDUCE && value != TL_REDUCE_MIN &&
               value != TL_REDUCE_MAX) {
        TL_REQUIRE(ctx, value == TL_REDUCE_SUM || value == TL_REDUCE_MEAN, TL_ERR_ARGUMENT,
                   "op is %" PRIu32 ", and must be a sum, mean, min or max", value);
        *allowed = value == TL_REDUCE_MEAN ? TL_FLOATS : TL_NUMBERS;
    }
    return TL_OK;
}

/* Puts a tensor's index in the message, after the operation's name. */
static tl_status at_index(tl_context *ctx, tl_status status, size_t index) {
    TL_REQUIRE(ctx, status == TL_OK, status, "tensors[%zu]: %s", index,
               tl_cause_in(ctx, &ctx->error));
    return TL_OK;
}

/* A destination bypasses tl_result, which would compare each with every input. */
static tl_status stacked_result(tl_context *ctx, const job *self, size_t index, tl_tensor **y) {
    const tl_tensor *x = self->given[index];
    TL_REQUIRE(ctx, x->rank < TL_MAX_RANK, TL_ERR_LIMIT,
               "it has %d axes, which leaves none for the ranks", TL_MAX_RANK);
    int64_t shape[TL_MAX_RANK] = {self->call.group->size};
    memcpy(shape + 1, x->shape, x->rank * sizeof *shape);
    *y = self->results[index];
    if (*y != NULL) {
        TL_TRY(tl_check_destination(ctx, "result", *y, TL_ONLY(x->dtype)));
        return tl_check_shape(ctx, "result", *y, shape, x->rank + 1);
    }
    return tl_result(ctx, &self->results[index],
                     &(tl_result_spec){.dtype = x->dtype, .shape = shape, .rank = x->rank + 1}, y);
}

static tl_status prepare_results(tl_context *ctx, job *self) {
    TL_REQUIRE(ctx, self->results != NULL || self->count == 0, TL_ERR_ARGUMENT, "results is NULL");
    TL_TRY(tl_stream_new(ctx, self->given, self->count, &self->target));
    for (size_t i = 0; i < self->count; i++) {
        tl_tensor *y = NULL;
        TL_TRY(at_index(ctx, stacked_result(ctx, self, i, &y), i));
        self->target.items[i].tensor = y;
    }
    return TL_OK;
}

/* Memory that a destination shares with another tensor would be read after a part of it was
 * written, so the call works on copies of the destinations. */
static tl_status copy_if_overlapping(tl_context *ctx, job *self) {
    size_t count = self->call.kind == TL_GROUP_ALL_GATHER ? 2 * self->count : self->count;
    if (count < 2) {
        return TL_OK;
    }
    tl_use *uses = tl_scratch(ctx, count * sizeof *uses);
    TL_TRY(tl_allocated(uses));
    for (size_t i = 0; i < count; i++) {
        uses[i] = i < self->count ? (tl_use){self->target.items[i].tensor, true}
                                  : (tl_use){self->given[i - self->count], false};
    }
    bool overlaps;
    TL_TRY(tl_find_overlap(ctx, uses, count, &overlaps));
    if (!overlaps) {
        return TL_OK;
    }
    self->deferred = tl_scratch(ctx, self->count * sizeof(tl_tensor *));
    TL_TRY(tl_allocated(self->deferred));
    for (size_t i = 0; i < self->count; i++) {
        const tl_tensor **x = &self->target.items[i].tensor;
        self->deferred[i] = *x;
        TL_TRY(tl_snapshot(ctx, x, (*x)->dtype, TL_LAYOUT_ANY));
    }
    return TL_OK;
}

static tl_status prepare(tl_context *ctx, job *self) {
    tl_collective *call = &self->call;
    bool in_place = call->kind != TL_GROUP_ALL_GATHER && receives(call);
    tl_dtypes allowed;
    TL_TRY(check_parameter(ctx, call, &allowed));
    TL_REQUIRE(ctx, self->given != NULL || self->count == 0, TL_ERR_ARGUMENT, "tensors is NULL");
    for (size_t i = 0; i < self->count; i++) {
        TL_TRY(at_index(ctx,
                        in_place ? tl_check_destination(ctx, "it", self->given[i], allowed)
                                 : tl_check_input(ctx, "it", self->given[i], allowed),
                        i));
    }
    TL_TRY(tl_stream_new(ctx, self->given, self->count, &call->stream));
    self->target = call->stream;
    TL_TRY(call->kind == TL_GROUP_ALL_GATHER ? prepare_results(ctx, self) : TL_OK);
    return receives(call) ? copy_if_overlapping(ctx, self) : TL_OK;
}

static void send_piece(const void *argument, uint32_t rank, tl_stream_piece piece) {
    (void)rank;
    const tl_collective *call = argument;
    tl_pack_piece(call->stream.isa, piece, tl_outgoing(call->group)->payload + piece.offset);
}

static void receive_piece(const void *argument, uint32_t rank, tl_stream_piece piece) {
    const tl_collective *call = argument;
    if (call->kind == TL_GROUP_ALL_GATHER) {
        piece.first += rank * (size_t)(piece.item->elements.count / call->group->size);
    }
    tl_unpack_piece(call->stream.isa, piece,
                    tl_incoming(call->group, rank)->payload + piece.offset);
}

static void receive_reply(const void *argument, uint32_t rank, tl_stream_piece piece) {
    (void)rank;
    const tl_collective *call = argument;
    tl_unpack_piece(call->stream.isa, piece, tl_outgoing(call->group)->payload + piece.offset);
}

static void combine_whole(const void *call, uint32_t rank, tl_stream_piece piece) {
    (void)rank;
    tl_combine_piece(call, piece, false);
}

static void combine_split(const void *call, uint32_t rank, tl_stream_piece piece) {
    (void)rank;
    tl_combine_piece(call, piece, true);
}

/* Calls `visit` for the parts of `count` ranks, from `first`. */
static void pass(tl_context *ctx, const job *self, tl_chunk chunk, uint32_t first, uint32_t count,
                 tl_piece_fn *visit) {
    uint32_t size = self->call.group->size;
    bool combines = visit == combine_whole || visit == combine_split;
    tl_visit_chunk(ctx, visit == send_piece ? &self->call.stream : &self->target, chunk,
                   (tl_ranks){first, count, size}, combines ? COPY_CYCLES * size : COPY_CYCLES,
                   visit, &self->call);
}

/* The chunk from `begin` that fills a payload, and of which every rank has all. */
static tl_chunk whole_chunk(const job *self, size_t begin) {
    return (tl_chunk){begin, tl_group_payload_bytes(self->call.group->size), 0};
}

static void send_whole(tl_context *ctx, const job *self, size_t begin) {
    pass(ctx, self, whole_chunk(self, begin), 0, sends(&self->call), send_piece);
}

static void receive_whole(tl_context *ctx, const job *self, size_t begin) {
    const tl_collective *call = &self->call;
    tl_chunk chunk = whole_chunk(self, begin);
    if (call->kind == TL_GROUP_ALL_REDUCE) {
        pass(ctx, self, chunk, 0, call->group->size > 1, combine_whole);
    } else if (call->kind == TL_GROUP_BROADCAST) {
        pass(ctx, self, chunk, call->parameter, receives(call), receive_piece);
    } else {
        pass(ctx, self, chunk, 0, call->group->size, receive_piece);
    }
}

static tl_status exchange(tl_context *ctx, const job *self) {
    const tl_collective *call = &self->call;
    size_t step = tl_group_payload_bytes(call->group->size);
    for (size_t begin = 0; begin < call->stream.bytes; begin += step) {
        send_whole(ctx, self, begin);
        TL_TRY(tl_next_round(ctx, call->group, call->timeout_ns));
        receive_whole(ctx, self, begin);
    }
    return TL_OK;
}

/* A reduce-scatter and an all-gather, pipelined. Each rank reduces its own part of a chunk, and
 * replies in the buffers that the others sent it in. They find that there a round later. */
static tl_status reduce_in_parts(tl_context *ctx, const job *self) {
    tl_group *group = self->call.group;
    size_t bytes = self->call.stream.bytes, lines = tl_divide_up(bytes, TL_ALIGNMENT);
    size_t most_lines = tl_group_payload_bytes(group->size) / TL_ALIGNMENT / group->size;
    size_t chunks = tl_divide_up(lines, most_lines * group->size);
    size_t part = tl_divide_up(lines, chunks * group->size) * TL_ALIGNMENT;
    size_t step = part * group->size;
    uint32_t next = group->rank + 1, others = group->size - 1;
    for (size_t index = 0; index <= chunks; index++) {
        tl_chunk chunk = {index * step, part, part};
        pass(ctx, self, chunk, next, others, send_piece);
        TL_TRY(tl_next_round(ctx, group, self->call.timeout_ns));
        if (index > 0) {
            pass(ctx, self, (tl_chunk){chunk.begin - step, part, part}, next, others,
                 receive_reply);
        }
        pass(ctx, self, chunk, group->rank, 1, combine_split);
    }
    return TL_OK;
}

/* Ranks with the same axis orders send their elements as they lie in memory. */
static void choose_order(const job *self, bool is_uniform) {
    bool gathers = self->call.kind == TL_GROUP_ALL_GATHER;
    tl_stream_order(&self->call.stream,
                    is_uniform && !gathers ? TL_ORDER_MEMORY : TL_ORDER_LOGICAL);
    if (gathers) {
        tl_stream_order(&self->target, TL_ORDER_LOGICAL);
    }
}

/* In an eager all-reduce each rank computes every element, which gives all the same bits only if
 * they are uniform. Otherwise the elements are sent again. */
static tl_status transfer(tl_context *ctx, const job *self) {
    const tl_collective *call = &self->call;
    bool is_eager = call->stream.bytes <= EAGER_BYTES / call->group->size, is_uniform;
    choose_order(self, true);
    if (is_eager) {
        send_whole(ctx, self, 0);
    }
    TL_TRY(tl_agree(ctx, call, &is_uniform));
    if (call->stream.bytes == 0 || (is_eager && is_uniform)) {
        receive_whole(ctx, self, 0);
        return TL_OK;
    }
    if (!is_uniform) {
        choose_order(self, false);
    }
    if (call->kind == TL_GROUP_ALL_REDUCE) {
        return call->group->size > 1 ? reduce_in_parts(ctx, self) : TL_OK;
    }
    return exchange(ctx, self);
}

static tl_status take_part(tl_context *ctx, job *self) {
    tl_status status = prepare(ctx, self);
    TL_TRY(status == TL_OK ? transfer(ctx, self) : tl_refuse(ctx, &self->call, status));
    for (size_t i = 0; self->deferred != NULL && i < self->count; i++) {
        tl_copy_elements(ctx, self->target.items[i].tensor, self->deferred[i]);
    }
    return TL_OK;
}

static tl_status run(tl_context *ctx, tl_collective call, const tl_tensor *const *tensors,
                     size_t count, tl_tensor **results) {
    tl_group *group = call.group;
    TL_REQUIRE_POINTER(ctx, group);
    const tl_mapping *mapping = &group->segment->mapping;
    TL_REQUIRE(ctx, group->process == tl_process_number(mapping->runtime), TL_ERR_FORKED,
               "rank %" PRIu32
               " of %s was inherited over fork: open a rank of its own in the child",
               group->rank, tl_quote(mapping->name).text);
    /* Acquire pairs with the release below, so a handle may move between threads. */
    TL_REQUIRE(ctx, !atomic_exchange_explicit(&group->busy, true, memory_order_acquire),
               TL_ERR_ARGUMENT, "rank %" PRIu32 " of %s is in a call on another thread",
               group->rank, tl_quote(mapping->name).text);
    tl_status status =
        take_part(ctx, &(job){.call = call, .given = tensors, .count = count, .results = results});
    atomic_store_explicit(&group->busy, false, memory_order_release);
    return status;
}

tl_status tl_group_all_reduce(tl_context *ctx, tl_group *group, tl_reduce_op op,
                              tl_tensor *const *tensors, size_t count, int64_t timeout_ns) {
    tl_collective call = {group, TL_GROUP_ALL_REDUCE, op, timeout_ns, {0}};
    return TL_CALL(ctx, "group_all_reduce",
                   run(ctx, call, (const tl_tensor *const *)tensors, count, NULL));
}

tl_status tl_group_broadcast(tl_context *ctx, tl_group *group, uint32_t root,
                             tl_tensor *const *tensors, size_t count, int64_t timeout_ns) {
    tl_collective call = {group, TL_GROUP_BROADCAST, root, timeout_ns, {0}};
    return TL_CALL(ctx, "group_broadcast",
                   run(ctx, call, (const tl_tensor *const *)tensors, count, NULL));
}

tl_status tl_group_all_gather(tl_context *ctx, tl_group *group, const tl_tensor *const *tensors,
                              size_t count, int64_t timeout_ns, tl_tensor **results) {
    tl_collective call = {group, TL_GROUP_ALL_GATHER, 0, timeout_ns, {0}};
    return TL_CALL(ctx, "group_all_gather", run(ctx, call, tensors, count, results));
}

tl_status tl_group_barrier(tl_context *ctx, tl_group *group, int64_t timeout_ns) {
    tl_collective call = {group, TL_GROUP_BARRIER, 0, timeout_ns, {0}};
    return TL_CALL(ctx, "group_barrier", run(ctx, call, NULL, 0, NULL));
}
