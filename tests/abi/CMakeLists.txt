# Both see the kept headers of version 1.0, which come before today's.
add_executable(version_1_program version_1_program.c)
target_link_libraries(version_1_program PRIVATE flexdist Threads::Threads)
fd_add_plugin(comm version_1 version_1_plugin.c DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
foreach(target version_1_program fd_comm_version_1)
  target_include_directories(${target} BEFORE PRIVATE ${PROJECT_SOURCE_DIR}/api/abi/1.0)
endforeach()

set(meeting file://${CMAKE_CURRENT_BINARY_DIR}/meeting)
fd_add_test(abi.old_program COMMAND version_1_program shm ${meeting}-1)
fd_add_test(abi.old_plugin COMMAND version_1_program $<TARGET_FILE:fd_comm_version_1> ${meeting}-2)

if(FD_TEST_PYTHON)
  fd_add_test(abi.changes
    COMMAND ${FD_TEST_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/changes_test.py $<TARGET_FILE:flexdist>)
endif()
