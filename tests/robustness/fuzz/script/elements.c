/* Strides and values for operands, and reading values back. */
#include "robustness/fuzz/script/elements.h"

#include <math.h>
#include <string.h>

enum { MOST_ELEMENTS = 1 << 15 };

bool has_few_elements(form f) {
    double count = 1;
    for (size_t axis = 0; axis < f.rank; axis++) {
        count *= (double)f.shape[axis];
    }
    return count <= MOST_ELEMENTS;
}

bool is_small(const tl_tensor *x) {
    return x != NULL && tl_tensor_count(x) <= MOST_ELEMENTS;
}

static uint64_t next_random(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return *state >> 33 | *state >> 29 << 31;
}

typedef enum { ROW_MAJOR, CHANNELS_LAST = 3, TRANSPOSED, GAPS, SHUFFLED, ODD, LAYOUTS } layout;

static void choose_strides(form f, unsigned style, int64_t *strides) {
    layout kind = style % LAYOUTS;
    uint64_t state = style;
    size_t order[TL_MAX_RANK]; /* from the outermost axis in */
    for (size_t place = 0; place < f.rank; place++) {
        order[place] = place;
        size_t other = kind >= SHUFFLED                      ? next_random(&state) % (place + 1)
                       : kind == CHANNELS_LAST && place >= 2 ? place - 1
                       : kind == TRANSPOSED && place + 1 == f.rank ? place - (place != 0)
                                                                   : place;
        order[place] = order[other];
        order[other] = place;
    }
    int64_t stride = kind == ODD ? 1 + next_random(&state) % 2 : 1;
    size_t gapped = next_random(&state) % (f.rank + 1);
    for (size_t place = f.rank; place-- > 0;) {
        size_t axis = order[place];
        strides[axis] = kind == ODD && next_random(&state) % 3 == 0 ? -stride : stride;
        stride *= f.shape[axis] + (kind >= GAPS && place == gapped);
    }
    if (kind == ODD && f.rank != 0 && style >> 3 & 1) {
        size_t axis = next_random(&state) % f.rank;
        strides[axis] = f.shape[axis] == 1 && style >> 4 & 1 ? -INT32_MAX : (style & 32) != 0;
    }
}

static void store(tl_dtype dtype, void *element, double value) {
    float single = (float)value;
    uint32_t bits;
    memcpy(&bits, &single, sizeof bits);
    uint32_t magnitude = bits >> 13 & 0x3ffff;
    uint16_t half = isnan(value)             ? 0x7e00
                    : magnitude <= 112 << 10 ? 0
                    : magnitude >= 143 << 10 ? 0x7c00
                                             : magnitude - (112 << 10);
    half = dtype == TL_BF16 ? bits >> 16 : half | (bits >> 16 & 0x8000);
    int64_t whole = dtype > TL_BF16 && fabs(value) < 0x1p62 ? (int64_t)value : INT64_MIN;
    const void *from = dtype == TL_F32    ? (void *)&single
                       : dtype == TL_F64  ? (void *)&value
                       : dtype <= TL_BF16 ? (void *)&half
                                          : (void *)&whole;
    memcpy(element, from, tl_dtype_size(dtype));
}

typedef enum { SIGNED, POSITIVE = 3, FEW = 5, SPECIAL, ANY_BITS, FILLINGS } filling;

static double next_value(tl_dtype dtype, filling kind, int64_t bound, uint64_t *state) {
    static const double specials[] = {NAN, INFINITY, -INFINITY, -0.0, 1e-42, 3e38, -1, 1e300, 90};
    uint64_t random = next_random(state);
    double unit = (double)(random % 4096 + 1) / 4096, scale = dtype > TL_BF16 ? 100 : 1;
    if (kind == SPECIAL && random / 4096 % 16 == 0) {
        return bound > 0 && random % 2 ? (double)bound : specials[random % COUNT_OF(specials)];
    }
    return bound > 0          ? (double)(random % (uint64_t)bound)
           : kind == FEW      ? (double)(random % 3)
           : kind >= POSITIVE ? unit * scale + (dtype > TL_BF16)
                              : (4 * unit - 2.0001) * scale;
}

/* The values repeat after a prime number of elements, which is quick and hides no misplaced one. */
static void fill(form f, const int64_t *strides, char *first, unsigned style, int64_t bound) {
    enum { PERIOD = 251 };
    size_t size = tl_dtype_size(f.dtype), count = 1;
    for (size_t axis = 0; axis < f.rank; axis++) {
        int64_t reach = (f.shape[axis] - 1) * strides[axis];
        count += (size_t)(reach < 0 ? -reach : reach);
        first += reach < 0 ? reach * (int64_t)size : 0;
    }
    filling kind = style / 256 % FILLINGS;
    uint64_t state = style;
    for (size_t index = 0; index < count && index < PERIOD; index++) {
        if (kind == ANY_BITS && bound <= 0) {
            memcpy(first + index * size, &(uint64_t){next_random(&state)}, size);
        } else {
            store(f.dtype, first + index * size, next_value(f.dtype, kind, bound, &state));
        }
    }
    for (size_t done = PERIOD; done < count; done *= 2) {
        memcpy(first + done * size, first, (done < count - done ? done : count - done) * size);
    }
}

tl_tensor *new_tensor(form f, unsigned style, int64_t bound) {
    size_t size = tl_dtype_size(f.dtype);
    bool valid = size != 0 && f.rank <= TL_MAX_RANK, empty = false;
    for (size_t axis = 0; axis < f.rank; axis++) {
        valid &= f.shape[axis] >= 0;
        empty |= f.shape[axis] == 0;
    }
    if (!valid) {
        return NULL;
    }
    int64_t strides[TL_MAX_RANK] = {0};
    if (!empty && has_few_elements(f)) {
        choose_strides(f, style, strides);
    }
    char *first = buffer_for(size, f.shape, strides, f.rank, SIZE_MAX);
    if (!empty) {
        fill(f, strides, first, style, bound);
    }
    tl_tensor *x;
    tl_borrow_options options = {.size = sizeof options, .strides = strides};
    tl_status status = tl_tensor_borrow(valid_ctx, f.dtype, f.shape, f.rank, first, &options, &x);
    note_status(status);
    return x;
}

uint64_t digest_values(const tl_tensor *x) {
    static const uint64_t infinities[] = {[TL_F32] = 0x7f800000,
                                          [TL_F64] = UINT64_C(0x7ff) << 52,
                                          [TL_F16] = 0x7c00,
                                          [TL_BF16] = 0x7f80};
    tl_dtype dtype = tl_tensor_dtype(x);
    return digest_capped(x, dtype <= TL_BF16 ? infinities[dtype] + 1 : UINT64_MAX);
}
