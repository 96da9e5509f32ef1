/* Sort and top-k in one algorithm. Elements become entries with integer keys, and the best `wanted`
 * are kept. Once there are that many, whole vectors that cannot beat the last one are skipped. For
 * a small `wanted`, insertion keeps the entries in order. Otherwise they are collected, and radix
 * sorted whenever the buffer is full.
 *
 * Only the entries are compared, so a concurrent write to the row cannot corrupt the sort. */
#include "kernels/reduce/sort.h"

#include "kernels/simd/vector.h"

#define SIGN_BIT ((uinteger)1 << (TL_WIDTH - 1))

enum { INSERTION_LIMIT = 64, DIGITS = 256 };

/* Maps elements to signed integers that sort in the requested order. -0 equals 0, and NaN is above
 * every number. */
TL_INLINE vint keys_of(vreal x, const tl_sort_parameters *sort) {
    vint keys = (vint)x;
    if (sort->floating) {
        keys = (keys & ~(x == 0)) | v_is_nan(x);
        vint magnitudes = keys & (integer)(SIGN_BIT - 1);
        keys = (vint)v_select(x < 0, (vreal)~magnitudes, (vreal)magnitudes);
    }
    return sort->descending ? ~keys : keys;
}

/* An LSD radix sort on bytes. It skips the bytes in which all keys are equal. */
static void radix_sort(tl_sort_entry *entries, tl_sort_entry *spare, size_t count) {
    uint64_t differing = 0;
    for (size_t i = 1; i < count; i++) {
        differing |= entries[i].key ^ entries[0].key;
    }
    tl_sort_entry *from = entries, *to = spare;
    for (unsigned shift = 0; shift < TL_WIDTH; shift += 8) {
        if ((differing >> shift) % DIGITS == 0) {
            continue;
        }
        size_t offsets[DIGITS] = {0};
        for (size_t i = 0; i < count; i++) {
            offsets[(from[i].key >> shift) % DIGITS]++;
        }
        for (size_t digit = 0, place = 0; digit < DIGITS; digit++) {
            size_t size = offsets[digit];
            offsets[digit] = place;
            place += size;
        }
        for (size_t i = 0; i < count; i++) {
            size_t digit = (from[i].key >> shift) % DIGITS;
            to[offsets[digit]++] = from[i];
        }
        tl_sort_entry *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != entries) {
        memcpy(entries, from, count * sizeof *entries);
    }
}

/* Leaves the wanted entries, in order, at the start of `entries`. */
static void select_entries(const real *x, size_t length, tl_sort_parameters sort,
                           tl_sort_entry *entries) {
    const size_t capacity = tl_sort_capacity(length, sort.wanted);
    const bool by_insertion = sort.wanted <= INSERTION_LIMIT;
    const tl_sort_entry *last = &entries[sort.wanted - 1];
    size_t held = 0;
    bool enough = false; /* the entries up to `last` are in order */
    for (size_t i = 0; i < length; i += LANES) {
        vint keys = keys_of(v_load_up_to(x + i, length - i), &sort);
        if (enough && !v_any(keys < (integer)(last->key ^ SIGN_BIT))) {
            continue;
        }
        size_t lanes = tl_min_size(length - i, LANES);
        if (!by_insertion && held + lanes > capacity) {
            radix_sort(entries, entries + capacity, held);
            held = sort.wanted;
            enough = true;
        }
        for (size_t lane = 0; lane < lanes; lane++) {
            tl_sort_entry entry = {(uinteger)keys[lane] ^ SIGN_BIT, (int64_t)(i + lane)};
            bool better = !enough || entry.key < last->key;
            if (!by_insertion) {
                entries[held] = entry;
                held += better;
            } else if (better) {
                held += !enough;
                tl_insert_entry(entries, held - 1, entry);
                enough = held == sort.wanted;
            }
        }
    }
    if (!by_insertion) {
        radix_sort(entries, entries + capacity, held);
    }
}

static void sort_rows(const tl_rows *rows, const void *parameters) {
    const tl_sort_parameters sort = *(const tl_sort_parameters *)parameters;
    tl_sort_entry *entries = rows->scratch;
    for (size_t row = 0; row < rows->count; row++) {
        const real *x = tl_row_element(rows, 0, row, 0);
        real *values = tl_row(rows, 1, row);
        int64_t *indices = tl_row(rows, 2, row);
        select_entries(x, rows->length, sort, entries);
        for (size_t i = 0; values != NULL && i < sort.wanted; i++) {
            memcpy(values + i, x + entries[i].index, sizeof *x);
        }
        for (size_t i = 0; indices != NULL && i < sort.wanted; i++) {
            indices[i] = entries[i].index;
        }
    }
}

TL_DEFINE_BY_WIDTH(tl_sort_kernels) = {.sort = sort_rows};
