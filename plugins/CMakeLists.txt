fd_add_subdirectories(comm-shm comm-gloo comm-mpi comm-nccl compute-cpu compute-sim compute-cuda)
