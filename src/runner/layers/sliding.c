/* Decoding a sliding window, and its padding and output for a given input. */
#include "runner/layers/sliding.h"

#include "ops/image/window.h"

typedef struct attribute_list {
    const tl_attribute *items;
    size_t count;
} attribute_list;

static tl_ints ints_of(attribute_list list, const char *name) {
    const tl_attribute *found = tl_find_attribute(list.items, list.count, name);
    return found != NULL && found->type == TL_ATTR_INTS ? (tl_ints){found->ints, found->count}
                                                        : (tl_ints){0};
}

static int64_t int_of(attribute_list list, const char *name, int64_t fallback) {
    const tl_attribute *found = tl_find_attribute(list.items, list.count, name);
    return found != NULL && found->type == TL_ATTR_INT ? found->integer : fallback;
}

/* Reads `count` values of `least` or more, which is also their default. */
static tl_status read_values(tl_context *ctx, const char *name, tl_ints given, size_t count,
                             int64_t least, int64_t *values) {
    TL_REQUIRE(ctx, given.count == 0 || given.count == count, TL_ERR_ARGUMENT,
               "%s has %zu values, expected %zu", name, given.count, count);
    for (size_t i = 0; i < count; i++) {
        values[i] = given.count != 0 ? given.items[i] : least;
        TL_REQUIRE(ctx, values[i] >= least && values[i] <= TL_MAX_WINDOW, TL_ERR_ARGUMENT,
                   "%s has %" PRId64 ", expected %" PRId64 " to %d", name, values[i], least,
                   TL_MAX_WINDOW);
    }
    return TL_OK;
}

/* An odd total has its extra element at the end only with SAME_UPPER. */
static void split_padding(const tl_sliding *window, tl_slide *axis, int64_t total) {
    if (total < 0 && window->is_transposed) {
        axis->output_padding -= total;
    }
    total = tl_max_int(total, 0);
    axis->before = window->is_upper ? total / 2 : total - total / 2;
    axis->after = total - axis->before;
}

/* Sets the padding that no input can change. */
static void fix_padding(tl_sliding *window) {
    window->is_fixed = !window->has_output_shape;
    for (size_t i = 0; i < window->rank && !window->has_output_shape; i++) {
        tl_slide *axis = &window->axes[i];
        if (window->is_same) {
            split_padding(window, axis, axis->output_padding + tl_slide_reach(axis) - axis->stride);
            window->is_fixed &= window->is_transposed || axis->stride == 1 || axis->size == 1;
        }
        window->is_fixed &= axis->output_padding < tl_max_int(axis->stride, axis->dilation);
    }
}

tl_status tl_read_sliding(tl_context *ctx, const tl_attribute *attributes, size_t count,
                          tl_ints kernel, bool is_transposed, tl_sliding *window) {
    const attribute_list list = {attributes, count};
    const tl_ints declared = ints_of(list, "kernel_shape");
    kernel = kernel.items != NULL ? kernel : declared;
    const size_t rank = kernel.count;
    TL_REQUIRE(ctx, rank >= 1 && rank <= TL_MAX_SPATIAL, TL_ERR_SHAPE,
               "the window has %zu axes, expected 1 to %d", rank, TL_MAX_SPATIAL);
    TL_REQUIRE(ctx,
               declared.count == 0 ||
                   (declared.count == rank &&
                    memcmp(declared.items, kernel.items, rank * sizeof(int64_t)) == 0),
               TL_ERR_SHAPE, "kernel_shape is not the weight's, which is %s",
               tl_shape_text(kernel.items, rank).text);
    tl_ints output = ints_of(list, "output_shape");
    if (output.count == rank + 2) {
        output = (tl_ints){output.items + 2, rank};
    }
    int64_t sizes[TL_MAX_SPATIAL], strides[TL_MAX_SPATIAL], dilations[TL_MAX_SPATIAL];
    int64_t pads[2 * TL_MAX_SPATIAL], extras[TL_MAX_SPATIAL], outputs[TL_MAX_SPATIAL];
    TL_TRY(read_values(ctx, "the window", kernel, rank, 1, sizes));
    TL_TRY(read_values(ctx, "strides", ints_of(list, "strides"), rank, 1, strides));
    TL_TRY(read_values(ctx, "dilations", ints_of(list, "dilations"), rank, 1, dilations));
    TL_TRY(read_values(ctx, "pads", ints_of(list, "pads"), 2 * rank, 0, pads));
    TL_TRY(read_values(ctx, "output_padding", ints_of(list, "output_padding"), rank, 0, extras));
    TL_TRY(read_values(ctx, "output_shape", output, rank, 1, outputs));

    const tl_attribute *found = tl_find_attribute(attributes, count, "auto_pad");
    const char *mode = found != NULL && found->type == TL_ATTR_TEXT ? found->text : "NOTSET";
    *window = (tl_sliding){.rank = rank,
                           .groups = int_of(list, "group", 1),
                           .is_transposed = is_transposed,
                           .ceil_mode = int_of(list, "ceil_mode", 0) != 0,
                           .is_same = strncmp(mode, "SAME", strlen("SAME")) == 0,
                           .is_upper = strcmp(mode, "SAME_UPPER") == 0,
                           .has_output_shape = output.count != 0};
    TL_REQUIRE(ctx, window->groups > 0, TL_ERR_ARGUMENT, "group must be 1 or more");
    const bool is_padded = strcmp(mode, "VALID") != 0;
    for (size_t i = 0; i < rank; i++) {
        window->axes[i] = (tl_slide){sizes[i],
                                     strides[i],
                                     dilations[i],
                                     is_padded ? pads[i] : 0,
                                     is_padded ? pads[rank + i] : 0,
                                     extras[i],
                                     outputs[i]};
        TL_REQUIRE(ctx, tl_slide_reach(&window->axes[i]) <= TL_MAX_WINDOW, TL_ERR_LIMIT,
                   "the dilated window is past the limit of %d", TL_MAX_WINDOW);
    }
    fix_padding(window);
    return TL_OK;
}

static void fit_transposed(const tl_sliding *window, tl_slide *axis, int64_t length) {
    const size_t spread = tl_size_product((size_t)length, (size_t)axis->stride);
    const int64_t whole = (int64_t)tl_min_size(spread, (size_t)1 << 60) - axis->stride +
                          tl_slide_reach(axis) + axis->output_padding;
    if (window->has_output_shape) {
        split_padding(window, axis, whole - axis->output);
    } else {
        axis->output = whole - axis->before - axis->after;
    }
}

/* In ceil mode, a last window that would start in the trailing padding is dropped. */
static void fit_forward(const tl_sliding *window, tl_slide *axis, int64_t length) {
    if (window->is_same) {
        axis->output = (length + axis->stride - 1) / axis->stride;
        split_padding(window, axis,
                      (axis->output - 1) * axis->stride + tl_slide_reach(axis) - length);
        return;
    }
    const int64_t room = length + axis->before + axis->after - tl_slide_reach(axis) +
                         (window->ceil_mode ? axis->stride - 1 : 0);
    axis->output = room < 0 ? 0 : room / axis->stride + 1;
    axis->output -= window->ceil_mode && (axis->output - 1) * axis->stride >= length + axis->before;
}

tl_status tl_fit_sliding(tl_context *ctx, tl_sliding *window, const int64_t *shape, size_t rank) {
    TL_REQUIRE(ctx, rank == window->rank + 2, TL_ERR_SHAPE,
               "the input has shape %s, expected rank %zu", tl_shape_text(shape, rank).text,
               window->rank + 2);
    for (size_t i = 0; i < window->rank; i++) {
        (window->is_transposed ? fit_transposed : fit_forward)(window, &window->axes[i],
                                                               shape[2 + i]);
        TL_REQUIRE(
            ctx, shape[2 + i] > 0 && window->axes[i].output > 0, TL_ERR_SHAPE,
            "the input has shape %s, too small along axis %zu for the window and its padding",
            tl_shape_text(shape, rank).text, 2 + i);
    }
    return TL_OK;
}

tl_conv_options tl_sliding_options(const tl_sliding *window) {
    tl_conv_options options = {.size = sizeof options,
                               .groups = window->groups,
                               .flags = window->is_transposed ? TL_CONV_TRANSPOSED : 0};
    for (size_t i = 0; i < tl_min_size(window->rank, 2); i++) {
        options.stride[i] = window->axes[i].stride;
        options.dilation[i] = window->axes[i].dilation;
        options.padding_before[i] = window->axes[i].before;
        options.padding_after[i] = window->axes[i].after;
        options.output_padding[i] = window->axes[i].output_padding;
    }
    return options;
}

void tl_sliding_shape(const tl_sliding *window, int64_t batch, int64_t channels,
                      int64_t shape[TL_MAX_RANK]) {
    shape[0] = batch;
    shape[1] = channels;
    for (size_t i = 0; i < window->rank; i++) {
        shape[2 + i] = window->axes[i].output;
    }
}
