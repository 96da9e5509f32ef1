/* The tagged word, from which the control blocks in this folder are made.
 *
 * Any process of the same user can write a segment, so every index that is read from one is
 * bounds-checked. All atomics in a segment are sequentially consistent: the protocols store to one
 * word and then load another, which a weaker ordering could reorder. */
#ifndef TL_SHM_CONTROL_WORD_H
#define TL_SHM_CONTROL_WORD_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

/* A tagged word: a 48-bit number, usually its owner's member id, above a 16-bit tag. Zero means
 * free. One CAS both claims a word and records its owner, so a process cannot die between the
 * two. */
typedef _Atomic uint64_t tl_word;

static inline uint64_t tl_word_of(uint64_t number, uint32_t tag) {
    return number << 16 | tag;
}

static inline uint64_t tl_word_number(uint64_t word) {
    return word >> 16;
}

static inline uint32_t tl_word_tag(uint64_t word) {
    return word & 0xffff;
}

#endif
