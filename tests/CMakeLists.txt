find_package(GTest)
if(NOT GTest_FOUND)
  message(STATUS "flexdist: leaving out the tests: GoogleTest was not found (libgtest-dev)")
  return()
endif()

# fd_add_test_program(NAME SOURCES...): a GoogleTest program that sees the public API and support/.
function(fd_add_test_program name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE flexdist GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name} PRIVATE
    FD_BUILD_DIR="${PROJECT_BINARY_DIR}" FD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Tests spend their time in the library, so optimising them only slows the build.
  target_compile_options(${name} PRIVATE -O0)
endfunction()

# fd_add_test(NAME COMMAND ... [ENV VAR=VALUE...] [TIMEOUT seconds])
# Exit status 77 means skipped.
function(fd_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" TIMEOUT "COMMAND;ENV")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 300)
  endif()
  add_test(NAME ${name} COMMAND ${arg_COMMAND})
  set_tests_properties(${name} PROPERTIES
    TIMEOUT ${arg_TIMEOUT} ENVIRONMENT "${arg_ENV}" SKIP_RETURN_CODE 77)
endfunction()

file(GLOB suites LIST_DIRECTORIES true CONFIGURE_DEPENDS *)
fd_add_subdirectories(${suites})
