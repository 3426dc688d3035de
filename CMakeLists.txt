cmake_minimum_required(VERSION 3.25)
project(flexdist VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Distributed training behind one C ABI, with backends chosen at run time")

option(FD_BUILD_CLI "Build the flexdist command" ON)
option(FD_BUILD_TESTS "Build the tests, if GoogleTest is found" ${PROJECT_IS_TOP_LEVEL})
option(FD_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(FlexdistTargets)
find_package(Threads REQUIRED)

add_subdirectory(api)
add_subdirectory(core)
add_subdirectory(plugins)
if(FD_BUILD_CLI)
  fd_add_subdirectories(trainer check cli)
endif()
if(FD_BUILD_TESTS AND FD_BUILD_CLI)
  enable_testing()
  add_subdirectory(tests)
endif()
