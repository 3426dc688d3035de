# The target `sanitized`, which the asan and tsan presets build: what the tests with the label
# `sanitize` need. Those tests add their programs and plugins to the global property FD_SANITIZED.
function(fd_add_sanitized_target)
  get_property(programs GLOBAL PROPERTY FD_SANITIZED)
  add_custom_target(sanitized)
  foreach(target IN LISTS programs ITEMS fd_comm_shm fd_compute_cpu fd_compute_sim)
    if(TARGET ${target})
      add_dependencies(sanitized ${target})
    endif()
  endforeach()
endfunction()
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL fd_add_sanitized_target)
