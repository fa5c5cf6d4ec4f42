/* Each rank fills a buffer, larger by rank, and all add up its start. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  enum { shared = 1 << 19 };
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  double total = 0;
  for (int round = 0; round < 3; ++round) {
    const size_t count = (size_t)(rank + 1) << 21;
    double* const values = malloc(count * sizeof *values);
    for (size_t i = 0; i < count; ++i) values[i] = rank + round;
    MPI_Allreduce(MPI_IN_PLACE, values, shared, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (size_t i = 0; i < shared; ++i) total += values[i];
    free(values);
  }
  if (rank == 0) printf("%.0f\n", total / shared);
  return MPI_Finalize();
}
