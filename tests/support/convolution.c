/* A convolution by the library, and by its definition in f64. */
#include "support/convolution.h"

#include "support/activation.h"

tl_conv_options padded_by(int64_t padding, uint32_t flags) {
    return (tl_conv_options){.size = sizeof(tl_conv_options),
                             .stride = {1, 1},
                             .dilation = {1, 1},
                             .padding_before = {padding, padding},
                             .padding_after = {padding, padding},
                             .groups = 1,
                             .flags = flags};
}

tl_status convolve(tl_context *context, const void *user, tl_tensor **result) {
    const convolution *p = user;
    tl_conv *layer;
    tl_status status = tl_conv_create(context, p->weight, p->bias, &p->options, &layer);
    if (status == TL_OK) {
        tl_tensor **packed = slot();
        assert_ok(tl_conv_packed(context, layer, packed));
        tl_conv_destroy(layer);
        assert_ok(tl_conv_from_packed(context, *packed, &layer));
        status = tl_conv_forward(context, layer, p->x, p->residual, result);
        tl_conv_destroy(layer);
    }
    return status;
}

tl_status convolve_plain(tl_context *context, const void *user, tl_tensor **result) {
    const convolution *p = user;
    return tl_convolve(context, p->x, p->weight, p->bias, &p->options, result);
}

tl_conv_options random_geometry(uint32_t flags, int64_t taps[2], uint64_t *seed) {
    tl_conv_options o = padded_by(0, flags);
    for (size_t axis = 0; axis < 2; axis++) {
        taps[axis] = 1 + (int64_t)pick(seed, 4);
        o.stride[axis] = 1 + (int64_t)pick(seed, 3);
        o.dilation[axis] = pick(seed, 2) ? 1 : 1 + (int64_t)pick(seed, 4);
        o.padding_before[axis] = (int64_t)pick(seed, 4);
        o.padding_after[axis] = (int64_t)pick(seed, 3);
        o.output_padding[axis] =
            flags & TL_CONV_TRANSPOSED ? (int64_t)pick(seed, (uint64_t)o.stride[axis]) : 0;
    }
    return o;
}

const tl_tensor *in_some_layout(const tl_tensor *x, uint64_t *seed) {
    uint64_t form = pick(seed, 4);
    return form == 0 ? x : form == 1 ? scrambled(x, *seed) : RESULT(tl_channels_last, x);
}

convolution random_convolution(tl_dtype dtype, tl_conv_options options, const int64_t x[4],
                               int64_t outputs, const int64_t taps[2], uint64_t *seed) {
    bool transposed = options.flags & TL_CONV_TRANSPOSED;
    convolution p = {.options = options};
    p.weight = in_some_layout(
        random_tensor(dtype,
                      SHAPE(transposed ? x[1] : outputs,
                            (transposed ? outputs : x[1]) / options.groups, taps[0], taps[1]),
                      *seed),
        seed);
    p.bias = pick(seed, 2) ? random_tensor(dtype, SHAPE(outputs), *seed) : NULL;
    p.x = in_some_layout(random_tensor(dtype, x, 4, *seed), seed);
    return p;
}

bool convolved_shape(const convolution *p, int64_t shape[4]) {
    const int64_t *x = tl_tensor_shape(p->x), *w = tl_tensor_shape(p->weight);
    shape[0] = x[0];
    shape[1] = p->options.flags & TL_CONV_TRANSPOSED ? w[1] * p->options.groups : w[0];
    shape[2] = convolved_size(&p->options, 0, x[2], w[2]);
    shape[3] = convolved_size(&p->options, 1, x[3], w[3]);
    return shape[2] > 0 && shape[3] > 0;
}

int64_t convolved_size(const tl_conv_options *o, size_t axis, int64_t length, int64_t taps) {
    int64_t spare =
        o->padding_before[axis] + o->padding_after[axis] - (taps - 1) * o->dilation[axis] - 1;
    if (o->flags & TL_CONV_TRANSPOSED) {
        return (length - 1) * o->stride[axis] - spare + o->output_padding[axis];
    }
    return length + spare < 0 ? 0 : (length + spare) / o->stride[axis] + 1;
}

/* Applies one weight between a plane of the coarse (strided) image and a plane of the fine image.
 * The result is the coarse one, unless the convolution is transposed. */
static void apply_weight(const tl_conv_options *o, double weight, const int64_t tap[2],
                         double *coarse, const int64_t *coarse_shape, double *fine,
                         const int64_t *fine_shape) {
    for (int64_t i = 0; i < coarse_shape[2]; i++) {
        int64_t row = i * o->stride[0] - o->padding_before[0] + tap[0] * o->dilation[0];
        for (int64_t j = 0; j < coarse_shape[3]; j++) {
            int64_t column = j * o->stride[1] - o->padding_before[1] + tap[1] * o->dilation[1];
            bool inside = row >= 0 && row < fine_shape[2] && column >= 0 && column < fine_shape[3];
            if (!(o->flags & TL_CONV_TRANSPOSED)) {
                coarse[i * coarse_shape[3] + j] +=
                    weight * (inside ? fine[row * fine_shape[3] + column] : 0);
            } else if (inside) {
                fine[row * fine_shape[3] + column] += weight * coarse[i * coarse_shape[3] + j];
            }
        }
    }
}

tl_tensor *convolved(const convolution *p, const int64_t shape[4]) {
    const tl_conv_options *o = &p->options;
    bool transposed = o->flags & TL_CONV_TRANSPOSED;
    const int64_t *w = tl_tensor_shape(p->weight);
    tl_tensor *y = zeros(TL_F64, shape, 4);
    double *images[] = {tl_tensor_data_mut(y), values_of(p->x)};
    const int64_t *shapes[] = {shape, tl_tensor_shape(p->x)};
    const int64_t *coarse = shapes[transposed];
    const int64_t *fine = shapes[!transposed];
    for (int64_t i = 0; i < tl_tensor_count(p->weight); i++) {
        int64_t first = i / (w[1] * w[2] * w[3]);
        int64_t second = first / (w[0] / o->groups) * w[1] + i / (w[2] * w[3]) % w[1];
        for (int64_t n = 0; n < shape[0]; n++) {
            apply_weight(o, element(p->weight, i), (int64_t[]){i / w[3] % w[2], i % w[3]},
                         images[transposed] + (n * coarse[1] + first) * coarse[2] * coarse[3],
                         coarse, images[!transposed] + (n * fine[1] + second) * fine[2] * fine[3],
                         fine);
        }
    }
    for (int64_t i = 0; i < tl_tensor_count(y); i++) {
        double bias = p->bias != NULL ? element(p->bias, i / (shape[2] * shape[3]) % shape[1]) : 0;
        images[0][i] =
            activated(o->activation,
                      images[0][i] + bias + (p->residual != NULL ? element(p->residual, i) : 0));
    }
    return y;
}
