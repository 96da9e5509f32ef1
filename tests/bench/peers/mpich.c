/* One of two ranks of MPICH, which mpich.sh starts. A call is an all-reduce in place. */
#include "../server.h"

#include <mpi.h>
#include <stdlib.h>

static array own;

static void finalize(void) {
    MPI_Finalize();
}

void prepare(const request *asked) {
    int rank;
    MPI_Init(NULL, NULL);
    atexit(finalize);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    own = read_tensor(asked, "inputs", rank == 0 ? "x" : "y");
}

void run(void) {
    MPI_Allreduce(MPI_IN_PLACE, own.data, (int)own.count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

array finish(void) {
    return own;
}
