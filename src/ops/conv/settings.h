/* A convolution's settings, which a layer and tl_convolve share. */
#ifndef TL_OPS_CONV_SETTINGS_H
#define TL_OPS_CONV_SETTINGS_H

#include "ops/image/window.h"
#include "tenlane/conv.h"

/* What the values of the weights demand of the method. The layer's size does not depend on this, so
 * a board that holds the layer can take any later version of it. */
enum { TL_CONV_WEIGHTS_ORDINARY, TL_CONV_WEIGHTS_UNFIT_FOR_WINOGRAD, TL_CONV_WEIGHTS_NOT_FINITE };

typedef struct tl_conv_settings {
    int64_t inputs, outputs, groups;
    tl_window window;
    int64_t after[2], extra[2];
    double slope;
    tl_activation activation;
    uint32_t flags;
    uint32_t rank;    /* of the window, as the user sees it */
    uint32_t weights; /* one of the TL_CONV_WEIGHTS_ codes */
} tl_conv_settings;

static inline bool tl_is_depthwise(const tl_conv_settings *settings) {
    return settings->groups > 1 && settings->groups == settings->inputs &&
           settings->groups == settings->outputs;
}

static inline bool tl_is_strided(const tl_conv_settings *settings) {
    return settings->window.stride[0] > 1 || settings->window.stride[1] > 1;
}

/* They may come from a damaged layer. */
tl_status tl_conv_check_settings(tl_context *ctx, const tl_conv_settings *settings);

/* Also checks them. `weight` is an input that the caller has checked. */
tl_status tl_conv_read_settings(tl_context *ctx, const tl_tensor *weight,
                                const tl_conv_options *options, tl_conv_settings *settings);

/* A view of `weight` with the axes of ops/conv/filters.h. */
tl_tensor tl_as_filters(const tl_conv_settings *settings, const tl_tensor *weight);

/* Checks the shape of `x`, and gives the result's channels, height and width. `taker` is "layer" or
 * "weight", for the message. */
tl_status tl_conv_output_sizes(tl_context *ctx, const tl_conv_settings *settings,
                               const tl_tensor *x, const char *taker, int64_t sizes[3]);

#endif
