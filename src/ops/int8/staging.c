/* Staging the input of an 8-bit integer layer. */
#include "ops/int8/staging.h"

#include <string.h>

enum { MOST_TERMS = 4 };

/* Unread pixels of up to this size are quicker to copy than to skip. */
enum { GAP_BYTES = 256 };

tl_int8_staging tl_int8_staging_for(const tl_int8_plan *plan, tl_int8_images x, tl_affine input,
                                    const tl_window *window, bool is_pointwise) {
    const bool shares_lines =
        !plan->is_depthwise && window->dilation[0] == 1 && window->stride[0] < window->size[0];
    const bool skips =
        window->size[1] == 1 && ((size_t)window->stride[1] - 1) * x.channels > GAP_BYTES;
    return (tl_int8_staging){
        .plan = plan,
        .x = x,
        .window = *window,
        .is_pointwise = is_pointwise,
        .flip = tl_flip_of(input.dtype) ^ plan->gemm->flip,
        .shares_lines = shares_lines,
        .lines_per_row = shares_lines ? (size_t)window->stride[0] : plan->run_rows,
        .skip = skips ? window->stride[1] : 1,
        .stride = skips ? 1 : (size_t)window->stride[1],
        .pixel_bytes = x.channels * sizeof(int32_t) / (plan->is_depthwise ? 1 : plan->gemm->terms)};
}

static size_t lines_for(const tl_int8_staging *staging, size_t rows) {
    return (rows - 1) * staging->lines_per_row + staging->plan->run_rows;
}

static size_t pixels_for(const tl_int8_staging *staging, size_t columns) {
    return (columns - 1) * staging->stride + (size_t)tl_window_reach(&staging->window, 1);
}

tl_status tl_int8_prepare_staging(tl_context *ctx, tl_int8_staging *staging, int32_t zero_point,
                                  size_t rows, size_t columns) {
    const tl_int8_plan *plan = staging->plan;
    const size_t pixels = pixels_for(staging, columns);
    staging->line_bytes = tl_size_product(pixels, staging->pixel_bytes);
    /* The last step or vector may reach past its run, to bytes whose weights are zero. */
    staging->bytes = tl_size_aligned(
        tl_size_sum(tl_size_product(lines_for(staging, rows), staging->line_bytes), TL_ALIGNMENT));

    const tl_window *window = &staging->window;
    const size_t run_count = plan->run_rows * plan->run_columns;
    const size_t blank_bytes =
        staging->is_pointwise ? 0 : tl_size_product(pixels, staging->x.channels);
    size_t *runs = tl_scratch(ctx, tl_size_sum(run_count * sizeof *runs, blank_bytes));
    TL_TRY(tl_allocated(runs));
    for (size_t run = 0; run < run_count; run++) {
        runs[run] = run / plan->run_columns * staging->line_bytes +
                    run % plan->run_columns * (size_t)window->dilation[1] * staging->pixel_bytes;
    }
    staging->runs = runs;
    staging->blank = memset(runs + run_count, zero_point, blank_bytes);
    return TL_OK;
}

/* Stages `count` pixels from `column` of these rows. A negative column is padding, as is a NULL
 * row.
 */
static void emit(const tl_int8_staging *staging, const char *const *rows, int64_t column,
                 int64_t count, char *to) {
    if (count == 0) {
        return;
    }
    const tl_int8_gemm *gemm = staging->plan->gemm;
    const size_t channels = staging->x.channels;
    const char *from[MOST_TERMS];
    for (size_t i = 0; i < MOST_TERMS; i++) {
        from[i] =
            rows[i] != NULL && column >= 0 ? rows[i] + (size_t)column * channels : staging->blank;
    }
    if (staging->plan->is_depthwise) {
        gemm->interleave(from, (size_t)count * channels, staging->flip, to);
    } else {
        gemm->pack_a(from[0], (size_t)count * channels, staging->flip, to);
    }
}

void tl_int8_stage(const tl_int8_staging *staging, tl_int8_block block, char *to) {
    const tl_window *window = &staging->window;
    const tl_int8_images x = staging->x;
    const int64_t skip = staging->skip, pixel_bytes = (int64_t)staging->pixel_bytes;
    const int64_t top = (int64_t)block.row * window->stride[0] - window->before[0];
    const int64_t left = (int64_t)block.column * window->stride[1] - window->before[1];
    /* The staged pixels from `first` to `end` are inside the image. */
    const int64_t pixels = (int64_t)pixels_for(staging, block.columns);
    const int64_t first = tl_clamp_int((skip - 1 - left) / skip, 0, pixels);
    const int64_t end = tl_clamp_int((x.width - left + skip - 1) / skip, first, pixels);
    const int64_t piece = skip == 1 ? end - first : 1;
    const size_t interleaved = staging->plan->is_depthwise ? staging->plan->gemm->terms : 1;

    for (size_t line = 0; line < lines_for(staging, block.rows); line++) {
        const size_t result_row = staging->shares_lines ? 0 : line / staging->lines_per_row;
        const size_t first_tap = (line - result_row * staging->lines_per_row) * interleaved;
        const char *rows[MOST_TERMS] = {NULL};
        for (size_t i = 0; i < interleaved; i++) {
            /* A tap past the window has zero weights, so it reads what is in the cache. */
            const size_t tap = first_tap + ((int64_t)(first_tap + i) < window->size[0] ? i : 0);
            const int64_t row =
                top + (int64_t)result_row * window->stride[0] + (int64_t)tap * window->dilation[0];
            if (row >= 0 && row < x.height) {
                rows[i] = x.data +
                          ((int64_t)block.image * x.height + row) * x.width * (int64_t)x.channels;
            }
        }
        char *start = to + line * staging->line_bytes;
        emit(staging, rows, -1, first, start);
        for (int64_t pixel = first; pixel < end; pixel += piece) {
            emit(staging, rows, left + pixel * skip, piece, start + pixel * pixel_bytes);
        }
        emit(staging, rows, -1, pixels - end, start + end * pixel_bytes);
    }
}

void tl_int8_list_windows(const tl_int8_staging *staging, tl_int8_block block, size_t *offsets) {
    const size_t across = staging->stride * staging->pixel_bytes;
    const size_t down = staging->lines_per_row * staging->line_bytes;
    size_t last = 0;
    for (size_t row = 0; row < block.rows; row++) {
        for (size_t column = 0; column < block.columns; column++) {
            last = row * down + column * across;
            *offsets++ = last;
        }
    }
    for (size_t i = 0; i < TL_INT8_MR; i++) {
        offsets[i] = last;
    }
}
