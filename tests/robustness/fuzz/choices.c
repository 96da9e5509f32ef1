/* Choices from an input's bytes, and buffers of an exact size. */
#include "robustness/fuzz/choices.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const uint8_t *next, *end;

void start_choices(const uint8_t *data, size_t size) {
    next = data;
    end = data + size;
}

bool choices_left(void) {
    return next != end;
}

const uint8_t *move_choices(const uint8_t *place) {
    const uint8_t *before = next;
    next = place != NULL ? place : next;
    return before;
}

unsigned choose(unsigned bound) {
    return next != end ? *next++ % bound : 0;
}

bool rarely(void) {
    return choose(256) >= 248;
}

uint64_t choose_raw(size_t bytes) {
    uint64_t value = 0;
    for (size_t index = 0; index < bytes; index++) {
        value |= (uint64_t)choose(256) << 8 * index;
    }
    return value;
}

int64_t choose_extreme(void) {
    static const unsigned powers[] = {0, 1, 3, 8, 10, 12, 16, 28, 31, 32, 40, 55, 56, 61, 62, 63};
    unsigned choice = choose(128);
    uint64_t value = UINT64_C(1) << powers[choice % 16];
    value += (const uint64_t[]){0, -1, 1, value / 2}[choice / 16 % 4];
    return (int64_t)(choice < 64 ? value : -value);
}

int64_t mostly(int64_t typical) {
    unsigned choice = choose(256);
    return choice < 248   ? typical
           : choice < 250 ? (int64_t)((uint64_t)typical + (choice % 2 != 0 ? 1 : -1))
                          : choose_extreme();
}

int64_t mostly_between(int64_t least, int64_t most) {
    unsigned choice = choose(256);
    return choice < 248    ? least + choice % (most - least + 1)
           : choice == 248 ? least - 1
           : choice == 249 ? most + 1
                           : choose_extreme();
}

double choose_real(double typical) {
    static const double others[] = {0,     -0.0,     1,         -1,      0.5,      2,       255.5,
                                    NAN,   INFINITY, -INFINITY, DBL_MAX, -DBL_MAX, FLT_MAX, 5e-324,
                                    1e-40, 65520,    0x1p31,    0x1p63,  -0x1p63,  1e-9,    1e39};
    unsigned choice = choose(256);
    if (choice == 255) {
        uint64_t bits = choose_raw(sizeof bits);
        memcpy(&typical, &bits, sizeof typical);
    }
    return choice < 192 || choice == 255 ? typical : others[choice % COUNT_OF(others)];
}

static void **buffers;
static size_t buffer_count, buffer_capacity;

void *buffer_of(size_t bytes) {
    if (buffer_count == buffer_capacity) {
        buffer_capacity = 2 * buffer_capacity + 256;
        buffers = reallocarray(buffers, buffer_capacity, sizeof *buffers);
        REQUIRE(buffers != NULL);
    }
    /* AddressSanitizer rounds malloc(0) up to one accessible byte. */
    char *block = calloc(bytes != 0 ? bytes : 16, 1);
    REQUIRE(block != NULL);
    buffers[buffer_count++] = block;
    return bytes != 0 ? block : block + 16;
}

void *exact_copy(const void *data, size_t bytes) {
    return memcpy(buffer_of(bytes), data, bytes);
}

void free_buffers(void) {
    while (buffer_count > 0) {
        free(buffers[--buffer_count]);
    }
}

char *buffer_for(size_t element_size, const int64_t *shape, const int64_t *strides, size_t rank,
                 size_t most_bytes) {
    double before = 0, after = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        if (shape[axis] <= 0) {
            return buffer_of(0);
        }
        double reach = (double)(shape[axis] - 1) * (double)strides[axis];
        *(reach < 0 ? &before : &after) += fabs(reach);
    }
    if ((before + after) * (double)element_size > (double)most_bytes) {
        return NULL;
    }
    char *block = buffer_of((size_t)(before + after) * element_size);
    return block + (size_t)before * element_size;
}
