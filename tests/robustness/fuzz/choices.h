/* Reading an input as a series of choices. Zero bytes, and the end of the input, choose what is
 * plain and valid. Low values are common and extreme ones rare. */
#ifndef TESTS_FUZZ_CHOICES_H
#define TESTS_FUZZ_CHOICES_H

#include "robustness/fuzz/fuzz.h"

void start_choices(const uint8_t *data, size_t size);
bool choices_left(void);

/* Returns the position of the next choice in the input, and seeks to `place` unless that is NULL.
 */
const uint8_t *move_choices(const uint8_t *place);

/* A number below `bound`, which is from 1 to 256. */
unsigned choose(unsigned bound);

#define CHOOSE_FROM(array) ((array)[choose(COUNT_OF(array))])

/* True for one byte in 32. */
bool rarely(void);

/* `bytes` bytes as they are. */
uint64_t choose_raw(size_t bytes);

/* A number at or next to a limit of some type, of either sign. */
int64_t choose_extreme(void);

/* `typical`, or rarely an extreme or a neighbour. */
int64_t mostly(int64_t typical);

/* Mostly from `least` to `most`, which are less than 256 apart. */
int64_t mostly_between(int64_t least, int64_t most);

/* Mostly `typical`, or else any number, finite or not. */
double choose_real(double typical);

/* Memory of exactly this size, and a copy in such memory. They last until `free_buffers`. */
void *buffer_of(size_t bytes);
void *exact_copy(const void *data, size_t bytes);
void free_buffers(void);

/* Memory that holds exactly the elements with this shape and these strides. Gives the first
 * element, or NULL if they span more than `most_bytes`. */
char *buffer_for(size_t element_size, const int64_t *shape, const int64_t *strides, size_t rank,
                 size_t most_bytes);

#endif
