! An MPI program that prints its rank.
program hello
  use mpi_f08
  integer :: rank, size

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, size)
  print '("rank ", i0, " of ", i0)', rank, size
  call MPI_Finalize()
end program
