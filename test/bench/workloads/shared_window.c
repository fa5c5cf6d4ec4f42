/* Each rank fills its part of an MPI window, and then reads all of it. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
  const MPI_Aint count = 64 << 20;
  MPI_Win window;
  MPI_Aint size = 0;
  int rank = 0, ranks = 0, unit = 0;
  double *own = NULL, *all = NULL, sum = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Win_allocate_shared(count * 8, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &window);
  MPI_Win_shared_query(window, 0, &size, &unit, &all);
  for (MPI_Aint i = 0; i < count; ++i) own[i] = (double)(i + 1);
  MPI_Barrier(MPI_COMM_WORLD);
  for (MPI_Aint i = 0; i < count * ranks; ++i) sum += all[i];
  if (rank == 0) printf("%g\n", sum);
  return MPI_Finalize();
}
