# All that a plugin needs of flexdist.
add_library(flexdist_headers INTERFACE)
add_library(flexdist::headers ALIAS flexdist_headers)
set_target_properties(flexdist_headers PROPERTIES EXPORT_NAME headers)
target_include_directories(flexdist_headers INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
