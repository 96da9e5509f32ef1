/* NonMaxSuppression: for each image and class, the best boxes that overlap no better one. */
#include "core/parallel.h"
#include "kernels/select/key.h"
#include "runner/layers/compose.h"

#include <math.h>

typedef struct suppression {
    const float *boxes, *scores; /* row-major */
    size_t count, classes, lists;
    size_t most; /* in one list */
    bool is_centred, has_threshold;
    float overlap, threshold;
    int64_t *chosen; /* for each list, its length and room for its boxes' indices */
    tl_thread_scratch scratch;
} suppression;

typedef struct box {
    float low[2], high[2];
} box;

/* Four numbers are two opposite corners, or the centre and the size. */
static box box_of(const float *given, bool is_centred) {
    box made;
    for (size_t axis = 0; axis < 2; axis++) {
        const float a = given[axis], b = given[2 + axis];
        made.low[axis] = is_centred ? a - b / 2 : a < b ? a : b;
        made.high[axis] = is_centred ? a + b / 2 : a < b ? b : a;
    }
    return made;
}

static float area_of(const box *x) {
    return (x->high[0] - x->low[0]) * (x->high[1] - x->low[1]);
}

/* Whether the intersection over the union is above `limit`. */
static bool overlaps(const box *a, const box *b, float limit) {
    box shared;
    for (size_t axis = 0; axis < 2; axis++) {
        shared.low[axis] = a->low[axis] > b->low[axis] ? a->low[axis] : b->low[axis];
        shared.high[axis] = a->high[axis] < b->high[axis] ? a->high[axis] : b->high[axis];
        if (shared.high[axis] <= shared.low[axis]) {
            return false;
        }
    }
    return area_of(&shared) / (area_of(a) + area_of(b) - area_of(&shared)) > limit;
}

typedef struct candidate {
    int64_t key; /* of its score */
    int64_t index;
} candidate;

/* The higher score, or else the earlier box. */
static bool is_better(candidate a, candidate b) {
    return a.key != b.key ? a.key > b.key : a.index < b.index;
}

static void sift_down(candidate *heap, size_t count, size_t root) {
    const candidate moving = heap[root];
    for (size_t child; (child = 2 * root + 1) < count; root = child) {
        child += child + 1 < count && is_better(heap[child + 1], heap[child]);
        if (!is_better(heap[child], moving)) {
            break;
        }
        heap[root] = heap[child];
    }
    heap[root] = moving;
}

/* A heap orders only as many candidates as are looked at. */
static void choose(const suppression *job, size_t list, candidate *heap) {
    const float *scores = job->scores + list * job->count;
    const float *boxes = job->boxes + list / job->classes * job->count * 4;
    box *kept = (box *)(heap + job->count);
    int64_t *chosen = job->chosen + list * (job->most + 1);
    size_t count = 0, length = 0;
    for (size_t i = 0; i < job->count; i++) {
        if (job->has_threshold ? scores[i] > job->threshold : !isnan(scores[i])) {
            heap[count++] = (candidate){tl_key_at((const char *)&scores[i], TL_F32), (int64_t)i};
        }
    }
    for (size_t root = count / 2; root-- > 0;) {
        sift_down(heap, count, root);
    }
    while (count > 0 && length < job->most) {
        const int64_t index = heap[0].index;
        heap[0] = heap[--count];
        sift_down(heap, count, 0);
        kept[length] = box_of(boxes + 4 * index, job->is_centred);
        size_t other = 0;
        while (other < length && !overlaps(&kept[length], &kept[other], job->overlap)) {
            other++;
        }
        if (other == length) {
            chosen[++length] = index;
        }
    }
    chosen[0] = (int64_t)length;
}

static void choose_lists(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const suppression *job = argument;
    for (size_t list = begin; list < end; list++) {
        choose(job, list, tl_scratch_of(job->scratch, thread));
    }
}

static tl_status suppress(tl_context *ctx, tl_step *step, suppression *job) {
    const double box_cycles = 10;
    job->chosen = tl_scratch(ctx, job->lists * (job->most + 1) * sizeof(int64_t));
    TL_TRY(tl_allocated(job->chosen));
    TL_TRY(tl_scratch_per_thread(ctx, job->count * sizeof(candidate) + job->most * sizeof(box),
                                 &job->scratch));
    tl_parallel(ctx, job->lists, box_cycles * (double)job->count, choose_lists, job);
    int64_t total = 0;
    for (size_t list = 0; list < job->lists; list++) {
        total += job->chosen[list * (job->most + 1)];
    }
    tl_tensor *y;
    TL_TRY(tl_out_new(ctx, step, 0, TL_I64, TL_SHAPE(total, 3), &y));
    int64_t *row = (int64_t *)y->data;
    for (size_t list = 0; list < job->lists; list++) {
        const int64_t *chosen = job->chosen + list * (job->most + 1);
        for (int64_t i = 1; i <= chosen[0]; i++, row += 3) {
            row[0] = (int64_t)(list / job->classes);
            row[1] = (int64_t)(list % job->classes);
            row[2] = chosen[i];
        }
    }
    return TL_OK;
}

static tl_status non_max_suppression(tl_context *ctx, tl_step *step) {
    tl_tensor boxes, scores;
    int64_t most = 0;
    double overlap = 0, threshold = 0;
    TL_TRY(tl_check_floats(ctx, "scores", tl_in(step, 1), 3, 3));
    TL_TRY(tl_in_as(ctx, step, 0, TL_F32, TL_LAYOUT_ROW_MAJOR, &boxes));
    TL_TRY(tl_in_as(ctx, step, 1, TL_F32, TL_LAYOUT_ROW_MAJOR, &scores));
    TL_TRY(tl_check_shape(ctx, "boxes", &boxes, TL_SHAPE(scores.shape[0], scores.shape[2], 4)));
    TL_TRY(tl_in_int(ctx, step, 2, &most));
    TL_TRY(tl_in_float(ctx, step, 3, &overlap));
    TL_TRY(tl_in_float(ctx, step, 4, &threshold));
    TL_REQUIRE(ctx, overlap >= 0 && overlap <= 1, TL_ERR_ARGUMENT, "iou_threshold must be 0 to 1");
    most = tl_clamp_int(most, 0, scores.shape[2]);
    suppression job = {.boxes = (const float *)boxes.data,
                       .scores = (const float *)scores.data,
                       .count = (size_t)scores.shape[2],
                       .classes = (size_t)scores.shape[1],
                       .lists = most != 0 ? (size_t)(scores.shape[0] * scores.shape[1]) : 0,
                       .most = (size_t)most,
                       .is_centred = tl_attr_int(step, "center_point_box", 0) != 0,
                       .has_threshold = tl_has_in(step, 4),
                       .overlap = (float)overlap,
                       .threshold = (float)threshold};
    return TL_CALL(ctx, "non_max_suppression", suppress(ctx, step, &job));
}

const tl_operator tl_suppression_operators[] = {
    TL_OPERATOR("NonMaxSuppression", non_max_suppression, 2, 5, .since = 10,
                .attributes = "center_point_box:i"),
    {0},
};
