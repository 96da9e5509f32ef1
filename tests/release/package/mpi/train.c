/* Data-parallel training of a linear model, with MPI between the nodes and shared memory within
 * each. A node has one copy of the weights, which its first rank writes and the others read. */
#include <mpi.h>
#include <stdio.h>
#include <tenlane.h>

/* BATCH is the samples in one step of all the ranks together. */
enum { FEATURES = 4, SAMPLES = 256, BATCH = 32, EPOCHS = 6 };

static void require(bool condition, const char *message) {
    if (!condition) {
        fprintf(stderr, "train: %s\n", message);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void check(const tl_context *ctx, tl_status status) {
    require(status == TL_OK, tl_context_error(ctx));
}

static int rank_in(MPI_Comm group) {
    int rank;
    MPI_Comm_rank(group, &rank);
    return rank;
}

/* A node's ranks join the private namespace of its first, so that two jobs cannot collide. */
static tl_context *node_context(MPI_Comm node) {
    char namespace[TL_MAX_NAMESPACE + 1];
    tl_runtime *runtime = NULL;
    tl_error error;
    tl_runtime_options options = {.size = sizeof options};
    if (rank_in(node) == 0) {
        options.flags = TL_RUNTIME_PRIVATE_NAMESPACE;
        require(tl_runtime_create(&options, &error, &runtime) == TL_OK, error.message);
        snprintf(namespace, sizeof namespace, "%s", tl_runtime_shared_namespace(runtime));
    }
    MPI_Bcast(namespace, sizeof namespace, MPI_CHAR, 0, node);
    if (runtime == NULL) {
        options.shared_namespace = namespace;
        require(tl_runtime_create(&options, &error, &runtime) == TL_OK, error.message);
    }
    tl_context *ctx;
    require(tl_context_create(runtime, NULL, &error, &ctx) == TL_OK, error.message);
    tl_runtime_destroy(runtime);
    return ctx;
}

/* Rank 0 draws the weights, and they cross the network once, straight into each node's segment. */
static tl_tensor *node_weights(tl_context *ctx, MPI_Comm node, MPI_Comm leaders) {
    tl_tensor *weights = NULL;
    if (leaders != MPI_COMM_NULL) {
        check(ctx,
              tl_shared_create(ctx, "weights", TL_F64, (int64_t[]){FEATURES}, 1, NULL, &weights));
        if (rank_in(leaders) == 0) {
            check(ctx, tl_context_seed(ctx, 1, 0));
            check(ctx, tl_random_normal(ctx, 0, 1, weights));
        }
        MPI_Bcast(tl_tensor_data_mut(weights), FEATURES, MPI_DOUBLE, 0, leaders);
    }
    MPI_Barrier(node);
    if (weights == NULL) {
        tl_shared_options options = {.size = sizeof options, .flags = TL_SHARED_READ_ONLY};
        check(ctx, tl_shared_open(ctx, "weights", &options, &weights));
    }
    return weights;
}

/* Random features, and their product with the weights to be learnt: 1, 2, 3 and so on. The loader
 * seeds `ctx` for each sample, so a sample is the same on whichever rank it falls to. */
static tl_status load_sample(void *user, tl_context *ctx, uint64_t epoch, int64_t index,
                             tl_slot *sample, tl_error *error) {
    (void)epoch, (void)index, (void)error;
    const tl_tensor *truth = user;
    tl_tensor *x;
    tl_tensor *y;
    check(ctx, tl_slot_get(ctx, sample, "x", &x));
    check(ctx, tl_slot_get(ctx, sample, "y", &y));
    check(ctx, tl_random_normal(ctx, 0, 1, x));
    check(ctx, tl_matmul(ctx, x, truth, &y));
    tl_tensor_destroy(x);
    tl_tensor_destroy(y);
    return TL_OK;
}

static tl_loader *sharded_loader(tl_context *ctx, int rank, int ranks, tl_tensor *truth) {
    const tl_field fields[] = {{"x", TL_F64, 1, {FEATURES}}, {"y", TL_F64, 0, {0}}};
    tl_loader_options options = {
        .size = sizeof options,
        .load = load_sample,
        .user = truth,
        .flags = TL_LOADER_SHUFFLE | TL_LOADER_PAD_SHARDS, /* all ranks must take as many steps */
        .rank = rank,
        .world_size = ranks,
    };
    char name[32];
    snprintf(name, sizeof name, "loader %d", rank);
    tl_loader *loader;
    check(ctx, tl_loader_create(ctx, name, fields, 2, SAMPLES, BATCH / ranks, &options, &loader));
    return loader;
}

/* The gradient of half the squared error, summed over this rank's next batch. */
static void next_gradient(tl_context *ctx, tl_loader *loader, const tl_tensor *weights,
                          tl_tensor *gradient) {
    tl_slot *batch;
    tl_tensor *x;
    tl_tensor *y;
    check(ctx, tl_loader_next(ctx, loader, -1, &batch));
    check(ctx, tl_slot_get(ctx, batch, "x", &x));
    check(ctx, tl_slot_get(ctx, batch, "y", &y));
    check(ctx, tl_gemm(ctx, 1, x, weights, -1, y, &y));
    check(ctx, tl_matmul(ctx, y, x, &gradient));
    tl_tensor_destroy(x);
    tl_tensor_destroy(y);
    tl_slot_destroy(batch);
}

static void print_weights(const tl_tensor *weights) {
    const double *values = tl_tensor_data(weights);
    printf("weights");
    for (int i = 0; i < FEATURES; i++) {
        printf(" %.3f", values[i]);
    }
    printf("\n");
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD);
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    require(BATCH % ranks == 0, "the number of ranks must divide the batch size");
    MPI_Comm node;
    MPI_Comm leaders;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
    MPI_Comm_split(MPI_COMM_WORLD, rank_in(node) == 0 ? 0 : MPI_UNDEFINED, rank, &leaders);
    if (rank == 0) {
        int nodes;
        MPI_Comm_size(leaders, &nodes);
        printf("ranks: %d, nodes: %d\n", ranks, nodes);
    }

    tl_context *ctx = node_context(node);
    tl_tensor *weights = node_weights(ctx, node, leaders);
    tl_tensor *truth;
    tl_tensor *gradient;
    check(ctx, tl_tensor_arange(ctx, TL_F64, 1, FEATURES + 1, 1, &truth));
    check(ctx, tl_tensor_zeros(ctx, TL_F64, (int64_t[]){FEATURES}, 1, &gradient));
    tl_loader *loader = sharded_loader(ctx, rank, ranks, truth);

    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        check(ctx, tl_loader_start_epoch(ctx, loader, epoch));
        for (int64_t step = 0; step < tl_loader_batch_count(loader); step++) {
            next_gradient(ctx, loader, weights, gradient);
            /* No rank leaves this before all have entered, so none is still reading the weights. */
            MPI_Allreduce(MPI_IN_PLACE, tl_tensor_data_mut(gradient), FEATURES, MPI_DOUBLE, MPI_SUM,
                          MPI_COMM_WORLD);
            if (leaders != MPI_COMM_NULL) {
                check(ctx, tl_sgd_step(ctx, weights, gradient, NULL, 0.25 / BATCH, NULL));
            }
            MPI_Barrier(node);
        }
        if (rank == 0) {
            print_weights(weights);
        }
    }

    tl_loader_destroy(loader);
    tl_tensor_destroy(gradient);
    tl_tensor_destroy(truth);
    tl_tensor_destroy(weights);
    tl_context_destroy(ctx);
    return MPI_Finalize();
}
