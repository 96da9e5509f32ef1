/* Data-parallel training of a small network, with a group within each node and MPI between them.
 *
 * `train WORKERS` is one node, and one MPI rank. It forks the node's other workers, which never
 * call MPI. Each worker saves its weights as weights-NUMBER.npy. */
#define _POSIX_C_SOURCE 200809L
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <tenlane.h>
#include <unistd.h>

/* BATCH is the samples in one step of all the workers together. */
enum { FEATURES = 2, HIDDEN = 16, SAMPLES = 1024, BATCH = 64, EPOCHS = 12 };

/* All the parameters are in one tensor, so that a step's gradients are one message. */
enum { FIRST_WEIGHT, FIRST_BIAS, LAST_WEIGHT, LAST_BIAS, PARTS };
static const int64_t part_sizes[PARTS] = {HIDDEN * FEATURES, HIDDEN, HIDDEN, 1};
enum { PARAMETERS = HIDDEN * (FEATURES + 2) + 1 };

/* A worker's death is noticed at once. This is for one that hangs, or that never opens the group.
 */
#define TIMEOUT_NS INT64_C(120000000000)

typedef struct worker {
    tl_context *ctx;
    tl_group *node;
    bool leads;        /* it is the node's first worker, and its MPI rank */
    int number, count; /* among the workers of all the nodes */
} worker;

/* The rest of the node then fails in its next call on the group, and mpiexec ends the others. */
static void require(bool condition, const char *message) {
    if (!condition) {
        fprintf(stderr, "train: %s\n", message);
        exit(1);
    }
}

static void check(const worker *self, tl_status status) {
    require(status == TL_OK, tl_context_error(self->ctx));
}

/* It forks before MPI starts, since not every network allows that afterwards. */
static worker start_node(uint32_t workers) {
    worker self = {0};
    tl_runtime *runtime;
    tl_error error;
    tl_runtime_options options = {.size = sizeof options, .flags = TL_RUNTIME_PRIVATE_NAMESPACE};
    require(tl_runtime_create(&options, &error, &runtime) == TL_OK, error.message);
    require(tl_context_create(runtime, NULL, &error, &self.ctx) == TL_OK, error.message);
    tl_runtime_destroy(runtime);
    check(&self, tl_group_create(self.ctx, "node", 0, workers, NULL, &self.node));
    for (uint32_t rank = 1; rank < workers; rank++) {
        pid_t child = fork();
        require(child >= 0, "cannot start a worker");
        if (child == 0) {
            tl_group_destroy(self.node);
            check(&self, tl_group_open(self.ctx, "node", rank, NULL, &self.node));
            return self;
        }
    }
    self.leads = true;
    return self;
}

/* Nodes may have different numbers of workers. */
static void number_workers(worker *self) {
    int own = (int)tl_group_size(self->node);
    int counts[2] = {0}; /* the workers up to this node's last, and all of them */
    if (self->leads) {
        MPI_Scan(&own, &counts[0], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        MPI_Allreduce(&own, &counts[1], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    tl_tensor *message;
    check(self, tl_tensor_borrow(self->ctx, TL_I32, (int64_t[]){2}, 1, counts, NULL, &message));
    check(self, tl_group_broadcast(self->ctx, self->node, 0, &message, 1, TIMEOUT_NS));
    tl_tensor_destroy(message);
    self->number = counts[0] - own + (int)tl_group_rank(self->node);
    self->count = counts[1];
}

/* Averages a contiguous f64 tensor over all the workers. Only one copy leaves each node. */
static void average(const worker *self, tl_tensor *x) {
    check(self, tl_group_all_reduce(self->ctx, self->node, TL_REDUCE_SUM, &x, 1, TIMEOUT_NS));
    if (self->leads) {
        double *values = tl_tensor_data_mut(x);
        int count = (int)tl_tensor_count(x);
        MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        for (int i = 0; i < count; i++) {
            values[i] /= self->count;
        }
    }
    check(self, tl_group_broadcast(self->ctx, self->node, 0, &x, 1, TIMEOUT_NS));
}

static tl_tensor *zeros(const worker *self, tl_dtype dtype, int64_t count) {
    tl_tensor *x;
    check(self, tl_tensor_zeros(self->ctx, dtype, &count, count > 1, &x));
    return x;
}

/* The first worker draws them, and they cross the network once for each node. */
static tl_tensor *initial_weights(const worker *self) {
    tl_tensor *weights = zeros(self, TL_F64, PARAMETERS);
    if (self->number == 0) {
        check(self, tl_context_seed(self->ctx, 1, 0));
        check(self, tl_random_normal(self->ctx, 0, 0.5, weights));
    }
    if (self->leads) {
        MPI_Bcast(tl_tensor_data_mut(weights), PARAMETERS, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    }
    check(self, tl_group_broadcast(self->ctx, self->node, 0, &weights, 1, TIMEOUT_NS));
    return weights;
}

/* Two random features, and their product. The loader seeds `ctx` for each sample, so a sample is
 * the same on whichever worker it falls to. */
static tl_status load_sample(void *user, tl_context *ctx, uint64_t epoch, int64_t index,
                             tl_slot *sample, tl_error *error) {
    (void)user, (void)epoch, (void)index, (void)error;
    tl_tensor *x = NULL;
    tl_tensor *y = NULL;
    tl_status status = tl_slot_get(ctx, sample, "x", &x);
    status = status != TL_OK ? status : tl_slot_get(ctx, sample, "y", &y);
    status = status != TL_OK ? status : tl_random_uniform(ctx, -2, 2, x);
    status = status != TL_OK ? status : tl_reduce_all(ctx, TL_REDUCE_PRODUCT, x, &y);
    tl_tensor_destroy(x);
    tl_tensor_destroy(y);
    return status;
}

static tl_loader *sharded_loader(const worker *self) {
    const tl_field fields[] = {{"x", TL_F64, 1, {FEATURES}}, {"y", TL_F64, 0, {0}}};
    tl_loader_options options = {
        .size = sizeof options,
        .load = load_sample,
        .flags = TL_LOADER_SHUFFLE | TL_LOADER_PAD_SHARDS, /* all must take as many steps */
        .rank = self->number,
        .world_size = self->count,
    };
    char name[32];
    snprintf(name, sizeof name, "loader %d", self->number);
    tl_loader *loader;
    check(self, tl_loader_create(self->ctx, name, fields, 2, SAMPLES, BATCH / self->count, &options,
                                 &loader));
    return loader;
}

/* The mean squared error of the network on a batch. */
static tl_tensor *loss_of(const worker *self, const tl_tensor *weights, const tl_slot *batch) {
    enum { X = PARTS, Y, MATRIX, LINEAR, ACTIVE, PRODUCT, OUTPUT, VALUES };
    tl_context *ctx = self->ctx;
    tl_tensor *v[VALUES] = {NULL};
    tl_tensor *loss = NULL;
    check(self, tl_slot_get(ctx, batch, "x", &v[X]));
    check(self, tl_slot_get(ctx, batch, "y", &v[Y]));
    check(self, tl_split(ctx, weights, part_sizes, PARTS, 0, v));
    check(self, tl_tensor_view(ctx, v[FIRST_WEIGHT], (int64_t[]){HIDDEN, FEATURES}, 2, &v[MATRIX]));
    check(self, tl_linear_apply(ctx, v[X], v[MATRIX], v[FIRST_BIAS], NULL, &v[LINEAR]));
    check(self, tl_unary(ctx, TL_UNARY_GELU, v[LINEAR], &v[ACTIVE]));
    check(self, tl_matmul(ctx, v[ACTIVE], v[LAST_WEIGHT], &v[PRODUCT]));
    check(self, tl_binary(ctx, TL_BINARY_ADD, v[PRODUCT], v[LAST_BIAS], &v[OUTPUT]));
    check(self, tl_mse_loss(ctx, v[OUTPUT], v[Y], TL_REDUCTION_MEAN, &loss));
    for (int i = 0; i < VALUES; i++) {
        tl_tensor_destroy(v[i]);
    }
    return loss;
}

/* This worker's gradient on its next batch. Its loss is added to `*total`. */
static tl_tensor *next_gradient(const worker *self, tl_loader *loader, const tl_tensor *weights,
                                double *total) {
    tl_slot *batch;
    tl_tape *tape;
    tl_tensor *tracked;
    tl_tensor *gradient;
    check(self, tl_loader_next(self->ctx, loader, TIMEOUT_NS, &batch));
    check(self, tl_tape_create(self->ctx, &tape));
    check(self, tl_tape_watch(self->ctx, tape, weights, &tracked));
    tl_tensor *loss = loss_of(self, tracked, batch);
    check(self, tl_tape_backward(self->ctx, tape, loss, NULL, NULL));
    check(self, tl_tape_gradients(self->ctx, tape, &weights, 1, &gradient));
    *total += *(const double *)tl_tensor_data(loss);
    tl_tensor_destroy(loss);
    tl_tensor_destroy(tracked);
    tl_tape_destroy(tape);
    tl_slot_destroy(batch);
    return gradient;
}

/* Every worker takes the same step from the same gradient, so no weights are ever sent again. */
static void train(const worker *self, tl_tensor *weights) {
    tl_loader *loader = sharded_loader(self);
    tl_tensor *first_moment = zeros(self, TL_F64, PARAMETERS);
    tl_tensor *second_moment = zeros(self, TL_F64, PARAMETERS);
    tl_tensor *steps = zeros(self, TL_I64, 1);
    tl_tensor *loss = zeros(self, TL_F64, 1);
    double *total = tl_tensor_data_mut(loss);
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        check(self, tl_loader_start_epoch(self->ctx, loader, epoch));
        int64_t batches = tl_loader_batch_count(loader);
        *total = 0;
        for (int64_t step = 0; step < batches; step++) {
            tl_tensor *gradient = next_gradient(self, loader, weights, total);
            average(self, gradient);
            check(self, tl_adam_step(self->ctx, weights, gradient, first_moment, second_moment,
                                     steps, 0.02, NULL));
            tl_tensor_destroy(gradient);
        }
        average(self, loss);
        if (self->number == 0) {
            printf("epoch %d: loss %.4f\n", epoch + 1, *total / (double)batches);
        }
    }
    tl_tensor_destroy(loss);
    tl_tensor_destroy(steps);
    tl_tensor_destroy(second_moment);
    tl_tensor_destroy(first_moment);
    tl_loader_destroy(loader);
}

int main(int argc, char **argv) {
    char *rest = NULL;
    long workers = argc == 2 ? strtol(argv[1], &rest, 10) : 0;
    require(workers >= 1 && workers <= BATCH && *rest == '\0', "usage: train WORKERS, up to 64");
    worker self = start_node((uint32_t)workers);
    if (self.leads) {
        MPI_Init(&argc, &argv);
    }
    number_workers(&self);
    require(BATCH % self.count == 0, "the number of workers on all the nodes must divide 64");

    tl_tensor *weights = initial_weights(&self);
    train(&self, weights);
    char path[32];
    snprintf(path, sizeof path, "weights-%d.npy", self.number);
    check(&self, tl_npy_save(self.ctx, weights, path, NULL));
    tl_tensor_destroy(weights);
    tl_group_destroy(self.node);
    tl_context_destroy(self.ctx);

    for (int status; self.leads && wait(&status) > 0;) {
        require(status == 0, "a worker has failed");
    }
    return self.leads ? MPI_Finalize() : 0;
}
