if(NOT TARGET fd_cpu_kernels)
  message(STATUS "flexdist: leaving out sim, which runs the CPU plugin's kernels")
  return()
endif()

fd_add_plugin(compute sim launch.cpp memory.cpp plugin.cpp races.cpp streams.cpp)
target_link_libraries(fd_compute_sim PRIVATE fd_cpu_kernels fd_cpu_wide)
fd_optimise_at(1 fd_compute_sim)
