if(NOT TARGET fd_compute_cpu OR NOT TARGET fd_compute_sim)
  message(STATUS "flexdist: leaving out the tests of core/parallel: they need compute-cpu")
  return()
endif()

fd_add_test_program(parallel_test
  rig.cpp toy.cpp
  helpers_test.cpp mesh_test.cpp optimizer_test.cpp params_test.cpp reducer_test.cpp
  state_test.cpp training_test.cpp)
add_dependencies(parallel_test fd_comm_shm fd_compute_cpu fd_compute_sim)
fd_add_test(parallel COMMAND parallel_test)

fd_add_test_program(parallel_cost_test rig.cpp cost_test.cpp)
add_dependencies(parallel_cost_test fd_comm_shm fd_compute_cpu)
fd_add_test(parallel_cost COMMAND parallel_cost_test)
