/* The operands of the call in progress, and the tensors that earlier calls have made. */
#include "robustness/fuzz/script/operands.h"

#include "robustness/fuzz/script/elements.h"
#include "robustness/fuzz/script/tape.h"

enum { MOST_OPERANDS = 512, MOST_KEPT = 6 };

static struct entry {
    tl_tensor *tensor;
    uint64_t digest;
    bool owned, written;
} operands[MOST_OPERANDS];

/* Those from `checked_count` on are the coming step's. */
static size_t operand_count, checked_count;
static bool huge_allowed;

static tl_tensor *kept[MOST_KEPT];
static size_t kept_count;

static tl_tensor *watched(tl_tensor *x, bool owned) {
    REQUIRE(operand_count < MOST_OPERANDS);
    if (x != NULL) {
        operands[operand_count++] =
            (struct entry){x, is_small(x) ? digest_tensor(x) : 0, owned, false};
    }
    return x;
}

void allow_huge(void) {
    huge_allowed = true;
}

static tl_tensor *earlier(void) {
    size_t back = choose(MOST_KEPT);
    return kept_count != 0 ? kept[(kept_count - 1 - back % kept_count) % MOST_KEPT] : NULL;
}

tl_tensor *operand_below(form f, int64_t bound) {
    if (rarely()) {
        unsigned kind = choose(3);
        size_t back = 1 + choose(4);
        return kind == 0 ? NULL
               : kind == 1 || back > operand_count
                   ? watched(earlier(), false)
                   : watched(operands[operand_count - back].tensor, false);
    }
    f = twisted(f);
    unsigned style = (unsigned)choose_raw(2);
    tl_tensor *x = huge_allowed || has_few_elements(f) ? new_tensor(f, style, bound) : NULL;
    tl_tensor *tracked = maybe_tracked(watched(x, true));
    return tracked != NULL ? watched(tracked, true) : x;
}

tl_tensor *operand(form f) {
    return operand_below(f, 0);
}

tl_tensor *optional(form f) {
    return choose(2) ? operand(f) : NULL;
}

tl_tensor *leading(tl_dtype dtype, size_t least_rank, size_t most_rank, form *f) {
    tl_tensor *x = choose(8) == 7 ? watched(earlier(), false) : NULL;
    x = x != NULL ? x : operand(choose_form(dtype, least_rank, most_rank));
    *f = form_of(x);
    return x;
}

tl_tensor *any_tensor(void) {
    return leading(any_dtype(), 0, TL_MAX_RANK, &(form){0});
}

tl_tensor *written(tl_tensor *x) {
    for (size_t index = checked_count; index < operand_count; index++) {
        operands[index].written |= operands[index].tensor == x;
    }
    return x;
}

static bool has_form(const tl_tensor *x, form f) {
    bool same = tl_tensor_dtype(x) == f.dtype && tl_tensor_rank(x) == f.rank;
    for (size_t axis = 0; same && axis < f.rank; axis++) {
        same = tl_tensor_shape(x)[axis] == f.shape[axis];
    }
    return same;
}

/* A tensor over the memory of a row-major operand that has room: the operand itself, if it fits. */
static tl_tensor *overlapping(const struct entry *other, form f, int64_t count, bool shifted) {
    tl_tensor *x = other->tensor, *over = NULL;
    int64_t size = (int64_t)tl_dtype_size(f.dtype),
            element_bytes = (int64_t)tl_dtype_size(tl_tensor_dtype(x));
    if (!other->owned || other->written || !is_small(x) || !tl_tensor_is_contiguous(x) ||
        size > element_bytes || (count + shifted) * size > tl_tensor_count(x) * element_bytes) {
        return NULL;
    }
    if (written(x), has_form(x, f)) {
        return x;
    }
    char *data = (char *)tl_tensor_data_mut(x) + shifted * size;
    note_status(tl_tensor_borrow(valid_ctx, f.dtype, f.shape, f.rank, data, NULL, &over));
    return written(watched(over, true));
}

tl_tensor *destination_like(const tl_tensor *model, unsigned style) {
    form f = form_of(model);
    size_t count = operand_count - checked_count;
    tl_tensor *x = NULL;
    if (style >> 15 && count != 0) {
        x = overlapping(&operands[checked_count + (style >> 8) % count], f, tl_tensor_count(model),
                        style >> 7 & 1);
    }
    /* Without this bit, no two positions are one element. */
    return x != NULL ? x : written(watched(new_tensor(f, style & ~8U, 0), true));
}

void check_operands(bool succeeded) {
    for (; checked_count < operand_count; checked_count++) {
        const struct entry *each = &operands[checked_count];
        uint64_t digest = is_small(each->tensor) ? digest_tensor(each->tensor) : 0;
        bool may_change = succeeded && (each->written || !each->owned);
        REQUIRE(may_change || digest == each->digest);
        record(is_small(each->tensor) ? digest_values(each->tensor) : 0);
    }
}

void drop_operands(void) {
    while (operand_count > 0) {
        const struct entry *last = &operands[--operand_count];
        tl_tensor_destroy(last->owned ? last->tensor : NULL);
    }
    checked_count = 0;
    huge_allowed = false;
}

void keep(tl_tensor *x) {
    if (is_small(x)) {
        tl_tensor **place = &kept[kept_count++ % MOST_KEPT];
        tl_tensor_destroy(*place);
        *place = x;
    } else {
        tl_tensor_destroy(x);
    }
}

void drop_kept(void) {
    for (size_t index = 0; index < MOST_KEPT; index++) {
        tl_tensor_destroy(kept[index]);
        kept[index] = NULL;
    }
    kept_count = 0;
}
