# Under FetchContent or add_subdirectory: undoes, for flexdist's folders only, those of the parent's
# settings that would break it. The parent's compilers, sanitizers and the like still apply.

# Plugins are found by their names and their place beside the library.
foreach(configuration IN LISTS CMAKE_CONFIGURATION_TYPES CMAKE_BUILD_TYPE)
  string(TOUPPER ${configuration} configuration)
  set(CMAKE_${configuration}_POSTFIX "")
  foreach(kind LIBRARY RUNTIME)
    unset(CMAKE_${kind}_OUTPUT_DIRECTORY_${configuration})
  endforeach()
endforeach()

# A parent without CUDA gives its options to all languages, and nvcc would refuse them.
get_property(inherited DIRECTORY PROPERTY COMPILE_OPTIONS)
set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:C,CXX>:${inherited}>")
# NaN must propagate, and sums must keep their order.
add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-fno-fast-math>)
# A parent with no build type would get kernels without optimisation.
add_compile_options($<$<AND:$<COMPILE_LANGUAGE:C,CXX>,$<CONFIG:>>:-O3>)
# The parent's warnings, which may be errors, are about its own code.
if(NOT FD_WERROR)
  add_compile_options(-w)
endif()
