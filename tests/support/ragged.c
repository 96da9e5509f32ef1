/* Samples of varying length, and a stream of them. */
#include "support/ragged.h"

#include <stdlib.h>

const tl_field ragged_fields[RAGGED_FIELDS] = {{"bytes", TL_U8, 2, {TL_PADDED, 3}},
                                               {"head", TL_I64, 0, {0}},
                                               {"words", TL_I16, 1, {TL_PADDED}},
                                               {"body", TL_I64, 1, {TL_PACKED}}};
const double ragged_pads[RAGGED_FIELDS] = {255, 0, -300, 0};

static int64_t up_to_ten(int64_t index) {
    return index * 7 % 11;
}

int64_t (*ragged_length)(int64_t index) = up_to_ten;

static int64_t length_of(const tl_field *field, int64_t index) {
    int64_t length = ragged_length(index);
    return field->dtype == TL_U8 ? length % 3 : field->dtype == TL_I16 ? length / 2 : length;
}

static int64_t value_of(const tl_field *field, uint64_t epoch, int64_t index, int64_t at) {
    int64_t value = 1000 * (int64_t)epoch + index + 31 * at;
    return field->dtype == TL_I64 ? value : value % 251;
}

static int64_t read_at(const tl_tensor *x, int64_t at) {
    const void *data = tl_tensor_data(x);
    return tl_tensor_dtype(x) == TL_U8    ? ((const uint8_t *)data)[at]
           : tl_tensor_dtype(x) == TL_I16 ? ((const int16_t *)data)[at]
                                          : ((const int64_t *)data)[at];
}

static void write_at(tl_tensor *x, int64_t at, int64_t value) {
    void *data = tl_tensor_data_mut(x);
    if (tl_tensor_dtype(x) == TL_U8) {
        ((uint8_t *)data)[at] = (uint8_t)value;
    } else if (tl_tensor_dtype(x) == TL_I16) {
        ((int16_t *)data)[at] = (int16_t)value;
    } else {
        ((int64_t *)data)[at] = value;
    }
}

tl_status load_ragged(void *user, tl_context *context, uint64_t epoch, int64_t index,
                      tl_slot *sample, tl_error *error) {
    (void)user, (void)error;
    for (const tl_field *field = ragged_fields; field < ragged_fields + RAGGED_FIELDS; field++) {
        tl_tensor *x;
        /* Some empty samples set no length. */
        if (field->rank > 0 && (length_of(field, index) > 0 || index % 2 == 0)) {
            CHECK_OK(context,
                     tl_slot_set_length(context, sample, field->name, length_of(field, index)));
        }
        CHECK_OK(context, tl_slot_get(context, sample, field->name, &x));
        CHECK(field->rank == 0 || tl_tensor_shape(x)[0] == length_of(field, index));
        for (int64_t at = 0, count = tl_tensor_count(x); at < count; at++) {
            CHECK(field->rank == 0 || read_at(x, at) == 0);
            write_at(x, at, value_of(field, epoch, index, at));
        }
        tl_tensor_destroy(x);
    }
    return TL_OK;
}

static void check_varying(const tl_slot *batch, uint64_t epoch, size_t number, const tl_tensor *x) {
    const tl_field *field = &ragged_fields[number];
    const int64_t *lengths = tl_slot_lengths(batch, field->name), *indices = tl_slot_indices(batch);
    const int64_t *offsets = tl_slot_offsets(batch, field->name), *shape = tl_tensor_shape(x);
    int64_t rows = (int64_t)tl_slot_sample_count(batch), longest = 0, total = 0, at = 0;
    for (int64_t row = 0; row < rows; row++) {
        CHECK(lengths[row] == length_of(field, indices[row]) && offsets[row] == total);
        longest = lengths[row] > longest ? lengths[row] : longest;
        total += lengths[row];
    }
    bool is_padded = field->shape[0] == TL_PADDED;
    int64_t width = field->rank > 1 ? field->shape[1] : 1;
    CHECK(offsets[rows] == total && tl_tensor_rank(x) == field->rank + is_padded);
    CHECK(is_padded ? shape[0] == rows && shape[1] == longest : shape[0] == total);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t own = 0; own < (is_padded ? longest : lengths[row]) * width; own++) {
            CHECK(read_at(x, at++) == (own < lengths[row] * width
                                           ? value_of(field, epoch, indices[row], own)
                                           : (int64_t)ragged_pads[number]));
        }
    }
    CHECK(at == tl_tensor_count(x));
}

void check_ragged_batch(tl_context *context, const tl_slot *batch, uint64_t epoch) {
    for (size_t number = 0; number < RAGGED_FIELDS; number++) {
        const tl_field *field = &ragged_fields[number];
        tl_tensor *x;
        CHECK_OK(context, tl_slot_get(context, batch, field->name, &x));
        if (field->rank > 0) {
            check_varying(batch, epoch, number, x);
        }
        for (size_t row = 0; field->rank == 0 && row < tl_slot_sample_count(batch); row++) {
            CHECK(read_at(x, (int64_t)row) ==
                  value_of(field, epoch, tl_slot_indices(batch)[row], 0));
        }
        tl_tensor_destroy(x);
    }
}

int open_readers;

typedef struct reader {
    const listed_stream *stream;
    tl_shard shard;
    int64_t count; /* of the items that it is past */
} reader;

static int64_t index_of(const reader *self, int64_t item) {
    return item * (int64_t)self->shard.count + (int64_t)self->shard.index;
}

static tl_status open_listed(void *user, tl_context *context, tl_shard *shard, tl_error *error) {
    (void)error;
    const listed_stream *stream = user;
    tl_status status = stream->on_open != NULL ? stream->on_open(context, shard) : TL_OK;
    if (status == TL_OK) {
        reader *self = malloc(sizeof *self);
        CHECK(self != NULL);
        *self = (reader){stream, *shard, (int64_t)shard->skipped};
        shard->reader = self;
        open_readers++;
    }
    return status;
}

static tl_status next_listed(void *user, tl_context *context, bool *ended, tl_error *error) {
    (void)context, (void)error;
    reader *self = user;
    *ended = self->count >= self->stream->lengths[self->shard.index];
    int64_t index = index_of(self, self->count++);
    return !*ended && self->stream->on_next != NULL ? self->stream->on_next(index) : TL_OK;
}

static tl_status load_listed(void *user, tl_context *context, uint64_t epoch, int64_t index,
                             tl_slot *sample, tl_error *error) {
    const reader *self = user;
    CHECK(epoch == self->shard.epoch && index == index_of(self, self->count - 1));
    return self->stream->load(NULL, context, epoch, index, sample, error);
}

static void close_listed(void *user) {
    open_readers--;
    free(user);
}

tl_stream callbacks_of(listed_stream *stream) {
    return (tl_stream){sizeof(tl_stream), open_listed,  next_listed,
                       load_listed,       close_listed, stream};
}
