# What compute-cuda, comm-nccl and their libraries' find modules share.
include_guard()

# Sets `result` to the reason why there is no fit toolkit, or to "".
macro(fd_find_cuda_toolkit result)
  find_package(CUDAToolkit QUIET)
  set(${result} "")
  if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cudart_static)
    set(${result} "no CUDA toolkit was found (put nvcc on PATH, or set CUDAToolkit_ROOT)")
  elseif(CUDAToolkit_VERSION VERSION_LESS 12)
    set(${result} "the CUDA toolkit is ${CUDAToolkit_VERSION}, and 12 or later is needed")
  endif()
endmacro()

# Gives a target, and those that link it, the headers of the plugins, of CUDA and of the further
# folders, but none of the libraries.
function(fd_use_cuda_headers target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/plugins)
  target_include_directories(${target} SYSTEM PUBLIC ${ARGN} ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(${target} PUBLIC flexdist_headers)
endfunction()

# The body of a find module: PACKAGE::name, PACKAGE_INCLUDE_DIR and PACKAGE_VERSION, which comes from
# the macros PACKAGE_MAJOR and PACKAGE_MINOR in `header`. Python's packages of NVIDIA's libraries
# have only the versioned file name.
macro(fd_find_nvidia_library package name header)
  find_path(${package}_INCLUDE_DIR ${header}
    HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  if(${package}_INCLUDE_DIR)
    foreach(part MAJOR MINOR)
      file(STRINGS ${${package}_INCLUDE_DIR}/${header} line REGEX "^#define ${package}_${part} ")
      string(REGEX MATCH "[0-9]+" ${package}_${part} "${line}")
    endforeach()
    set(${package}_VERSION ${${package}_MAJOR}.${${package}_MINOR})
    find_library(${package}_LIBRARY NAMES ${name} lib${name}.so.${${package}_MAJOR} NAMES_PER_DIR
      HINTS ${${package}_INCLUDE_DIR}/.. ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
  endif()
  mark_as_advanced(${package}_INCLUDE_DIR ${package}_LIBRARY)

  include(FindPackageHandleStandardArgs)
  find_package_handle_standard_args(${package}
    REQUIRED_VARS ${package}_LIBRARY ${package}_INCLUDE_DIR VERSION_VAR ${package}_VERSION)
  if(${package}_FOUND AND NOT TARGET ${package}::${name})
    add_library(${package}::${name} SHARED IMPORTED)
    set_target_properties(${package}::${name} PROPERTIES
      IMPORTED_LOCATION ${${package}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${${package}_INCLUDE_DIR})
  endif()
endmacro()
