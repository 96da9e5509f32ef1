/* The tensors that a script's calls take. Each is in a buffer of exactly its size.  */
#ifndef TESTS_FUZZ_SCRIPT_OPERANDS_H
#define TESTS_FUZZ_SCRIPT_OPERANDS_H

#include "robustness/fuzz/script/script.h"

/* A dtype and a shape. It has room for more axes than a tensor may have. */
typedef struct form {
    tl_dtype dtype;
    size_t rank;
    int64_t shape[TL_MAX_RANK + 4];
} form;

#define FORM(type, ...) ((form){type, COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

/* Stands for two arguments: an array, which is rarely NULL, and its length. */
#define EXACTLY(array, count) OR_NULL(exact_copy(array, (count) * sizeof *(array))), count
#define SHAPE_OF(f) EXACTLY((f).shape, (f).rank)

tl_dtype any_dtype(void);
tl_dtype float_dtype(void);
tl_dtype integer_dtype(void);

/* Mostly small, or around a kernel's block size. Rarely zero or huge. */
int64_t choose_size(void);

form choose_form(tl_dtype dtype, size_t least_rank, size_t most_rank);

/* The form, or rarely one that is a little or very different, and possibly invalid. */
form twisted(form f);

/* A tensor's form, or that of an f32 scalar for NULL. */
form form_of(const tl_tensor *x);

/* A form that broadcasts to `f`. */
form narrowed(form f);

form retyped(form f, tl_dtype dtype);

/* An axis of `f`, and the argument that mostly names it. */
size_t choose_axis(form f);
int32_t axis_argument(form f, size_t axis);
int32_t any_axis(form f);

typedef struct axes {
    size_t count;
    int32_t list[TL_MAX_RANK + 4];
} axes;

#define AXES_OF(chosen) EXACTLY((chosen).list, (chosen).count)

/* Mostly `count` different axes of `f`, in any order. */
axes choose_axes(form f, size_t count);

/* A tensor of mostly this form, with any strides. Rarely NULL, or another operand. */
tl_tensor *operand(form f);

/* The same, or as often NULL. */
tl_tensor *optional(form f);

/* The same, whose elements are mostly from 0 to `bound - 1`. */
tl_tensor *operand_below(form f, int64_t bound);

/* A call's first operand: a new one, or what an earlier call made. Gives its form too. */
tl_tensor *leading(tl_dtype dtype, size_t least_rank, size_t most_rank, form *f);
tl_tensor *any_tensor(void);

/* Lets the call's operands be broadcast to a huge size. That is for a call that does no work for
 * each element until it has allocated as many. */
void allow_huge(void);

/* Says that the coming step may write `x`, and returns it. */
tl_tensor *written(tl_tensor *x);

/* A tensor to write a result like `model` into, which makes no choices but by `style`. */
tl_tensor *destination_like(const tl_tensor *model, unsigned style);

/* Whether `x` is a tensor, and has few enough elements to be an operand. */
bool is_small(const tl_tensor *x);

/* As digest_tensor, but all NaNs are alike: which one a sum gives is not promised. */
uint64_t digest_values(const tl_tensor *x);

/* Requires that a step has changed only what it may. */
void check_operands(bool succeeded);
void drop_operands(void);

/* Takes ownership of `x`, which may be NULL, for later calls. */
void keep(tl_tensor *x);
void drop_kept(void);

#endif
