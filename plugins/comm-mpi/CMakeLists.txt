fd_want(MPI)
find_package(MPI 3.0 COMPONENTS C QUIET)
if(NOT MPI_C_FOUND)
  fd_missing(MPI "no MPI of version 3 or later was found (libopenmpi-dev)")
  return()
endif()

fd_add_plugin(comm mpi collectives.cpp communicator.cpp join.cpp library.cpp plugin.cpp)
# Only the C interface: the C++ bindings would need a library of their own.
target_compile_definitions(fd_comm_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(fd_comm_mpi PRIVATE MPI::MPI_C ${CMAKE_DL_LIBS})
