/* Grid sampling. The taps and weights of a vector of points are found at once. */
#include "kernels/conv/grid_sample.h"

#include "kernels/simd/vector.h"

enum { CUBIC_TAPS = 4, MAX_TAPS = CUBIC_TAPS * CUBIC_TAPS * CUBIC_TAPS };

/* A tap outside the image has the pixel -1. Weights are always finite. */
typedef struct taps {
    size_t count;
    vint pixels[MAX_TAPS];
    vreal weights[MAX_TAPS];
} taps;

/* NaN gives `low`. */
TL_INLINE vreal clamped(vreal x, real low, real high) {
    return v_min(v_max(x, v_splat(low)), v_splat(high));
}

/* Reflects `x` into the range from `low` to `high`, and negates `*slope` at each reflection. */
TL_INLINE vreal reflected(vreal x, real low, real high, vreal *slope) {
    const real period = 2 * (high - low);
    const vreal distance = v_abs(x - low);
    const vreal forth = distance - v_floor(distance / period) * period, back = period - forth;
    *slope = v_select((x < low) ^ (back < forth), -*slope, *slope);
    return v_min(forth, back) + low;
}

/* Keys' cubic at distances up to 1, or from 1 to 2, and its derivative. */
TL_INLINE vreal cubic(vreal d, bool near, bool derivative) {
    const real a = (real)-0.75;
    if (near) {
        return derivative ? (3 * (a + 2) * d - 2 * (a + 3)) * d
                          : ((a + 2) * d - (a + 3)) * d * d + 1;
    }
    return derivative ? (3 * a * d - 10 * a) * d + 8 * a
                      : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
}

/* Gives the positions and weights of the taps along one axis, and returns their number. */
static size_t taps_along(const tl_grid_points *points, size_t axis, vreal coordinate,
                         vreal positions[CUBIC_TAPS], vreal weights[CUBIC_TAPS]) {
    const tl_grid_sample_options *options = &points->options;
    const bool derivative = points->slope == axis + 1;
    const bool reflects = options->padding_mode == TL_GRID_PADDING_REFLECTION;
    const bool clips = options->padding_mode != TL_GRID_PADDING_ZEROS;
    const real last = (real)(points->sizes[axis] - 1);
    const real low = options->flags & TL_GRID_ALIGN_CORNERS ? 0 : (real)-0.5, high = last - low;
    vreal slope = v_splat((high - low) / 2);
    vreal x = v_select(v_is_nan(coordinate), v_zero(), coordinate + 1) * slope + low;
    x = reflects ? reflected(x, low, high, &slope) : x;
    if (clips && options->mode != TL_GRID_BICUBIC) {
        slope = v_select((x > 0) & (x < last), slope, v_zero());
        x = clamped(x, 0, last);
    } else {
        x = clamped(x, -CUBIC_TAPS, last + CUBIC_TAPS);
    }
    if (options->mode == TL_GRID_NEAREST) {
        positions[0] = v_round(x);
        weights[0] = v_splat(derivative ? 0 : 1);
        return 1;
    }
    const vreal before = v_floor(x), fraction = x - before;
    if (options->mode == TL_GRID_BILINEAR) {
        positions[0] = before;
        positions[1] = before + 1;
        weights[0] = derivative ? -slope : 1 - fraction;
        weights[1] = derivative ? slope : fraction;
        return 2;
    }
    for (size_t k = 0; k < CUBIC_TAPS; k++) {
        const real offset = (real)k - 1;
        weights[k] = cubic(v_abs(fraction - offset), k == 1 || k == 2, derivative);
        weights[k] *= !derivative ? v_splat(1) : k < 2 ? slope : -slope;
        vreal position = before + offset, unused = slope;
        position = reflects ? reflected(position, low, high, &unused) : position;
        positions[k] = clips ? clamped(position, 0, last) : position;
    }
    /* Where the taps are all one pixel, the derivative is zero, and not rounding error. */
    const vint flat = (positions[0] == positions[1]) & (positions[1] == positions[2]) &
                      (positions[2] == positions[3]);
    for (size_t k = 0; derivative && k < CUBIC_TAPS; k++) {
        weights[k] = v_select(flat, v_zero(), weights[k]);
    }
    return CUBIC_TAPS;
}

/* For `count` points from `first`, in row-major order of the pixels. */
static void find_taps(const tl_grid_points *points, size_t first, size_t count, taps *found) {
    const real *grid = (const real *)points->grid + first * points->rank;
    found->count = 1;
    found->pixels[0] = (vint){0};
    found->weights[0] = v_splat(1);
    for (size_t axis = points->rank; axis-- > 0;) {
        real coordinates[LANES] = {0};
        for (size_t lane = 0; lane < count; lane++) {
            coordinates[lane] = grid[lane * points->rank + axis];
        }
        vreal positions[CUBIC_TAPS], weights[CUBIC_TAPS];
        const size_t along = taps_along(points, axis, v_load(coordinates), positions, weights);
        const integer size = (integer)points->sizes[axis];
        for (size_t tap = found->count; tap-- > 0;) {
            const vint pixel = found->pixels[tap];
            const vreal weight = found->weights[tap];
            for (size_t k = 0; k < along; k++) {
                const vint position = __builtin_convertvector(positions[k], vint);
                const vint outside = (pixel < 0) | (position < 0) | (position >= size);
                found->pixels[tap * along + k] = (pixel * size + (position & ~outside)) | outside;
                found->weights[tap * along + k] = weight * weights[k];
            }
        }
        found->count *= along;
    }
}

/* Zero for a tap outside the image. */
TL_INLINE vreal gather(const real *plane, vint pixels) {
    const vint inside = pixels >= 0;
    vreal gathered = v_zero();
    pixels &= inside;
    TL_UNROLL
    for (size_t lane = 0; lane < LANES; lane++) {
        gathered[lane] = plane[pixels[lane]];
    }
    return (vreal)((vint)gathered & inside);
}

static void sample_planes(const tl_grid_points *points) {
    taps found;
    for (size_t first = 0; first < points->count; first += LANES) {
        const size_t count = tl_min_size(LANES, points->count - first);
        find_taps(points, first, count, &found);
        for (int64_t c = 0; c < (int64_t)points->channels; c++) {
            const real *plane = (const real *)points->x + c * points->x_channel;
            vreal sum = v_zero();
            for (size_t tap = 0; tap < found.count; tap++) {
                sum += found.weights[tap] * gather(plane, found.pixels[tap]);
            }
            v_store_up_to((real *)points->y + c * points->y_channel + first, sum, count);
        }
    }
}

/* One point's taps that are inside the image. Returns their number. */
TL_INLINE size_t taps_inside(const tl_grid_points *points, const taps *found, size_t lane,
                             real *pixels[MAX_TAPS], real weights[MAX_TAPS]) {
    size_t count = 0;
    for (size_t tap = 0; tap < found->count; tap++) {
        if (found->pixels[tap][lane] >= 0) {
            pixels[count] = (real *)points->x + (size_t)found->pixels[tap][lane] * points->channels;
            weights[count++] = found->weights[tap][lane];
        }
    }
    return count;
}

TL_INLINE void visit_pixels(const tl_grid_points *points, bool spreads) {
    const size_t channels = points->channels;
    taps found;
    real *pixels[MAX_TAPS], weights[MAX_TAPS];
    for (size_t point = 0; point < points->count; point++) {
        if (point % LANES == 0) {
            find_taps(points, point, tl_min_size(LANES, points->count - point), &found);
        }
        const size_t count = taps_inside(points, &found, point % LANES, pixels, weights);
        real *y = (real *)points->y + point * channels;
        for (size_t c = 0; c < channels; c += LANES) {
            vreal value = spreads ? v_load_up_to(y + c, channels - c) : v_zero();
            for (size_t tap = 0; tap < count; tap++) {
                const vreal pixel = v_load_up_to(pixels[tap] + c, channels - c);
                if (spreads) {
                    v_store_up_to(pixels[tap] + c, pixel + weights[tap] * value, channels - c);
                } else {
                    value += weights[tap] * pixel;
                }
            }
            if (!spreads) {
                v_store_up_to(y + c, value, channels - c);
            }
        }
    }
}

static void sample_pixels(const tl_grid_points *points) {
    visit_pixels(points, false);
}

static void spread_pixels(const tl_grid_points *points) {
    visit_pixels(points, true);
}

TL_DEFINE_BY_WIDTH(tl_grid_kernels) = {sample_planes, sample_pixels, spread_pixels};
