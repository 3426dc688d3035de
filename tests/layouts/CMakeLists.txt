if(NOT TARGET flexdist_cli)
  return()
endif()

find_package(Python3 COMPONENTS Interpreter QUIET)
set(python ${FD_TEST_PYTHON} ${Python3_EXECUTABLE} python3)
list(GET python 0 python)
fd_add_test(layouts.pairwise TIMEOUT 600
  COMMAND ${python} ${PROJECT_SOURCE_DIR}/scripts/layout-matrix
          --build ${PROJECT_BINARY_DIR} --pairwise --jobs 2)
fd_add_test(layouts.memory COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/memory_test.py
  ENV FLEXDIST=$<TARGET_FILE:flexdist_cli>)
fd_add_test(layouts.shard_memory COMMAND ${python} ${PROJECT_SOURCE_DIR}/bench/shard-memory
  --build ${PROJECT_BINARY_DIR} --width 1024)
