# The layers, lowest first. Each includes only those before it.
set(layers base runtime compute comm parallel checkpoint)

find_path(FD_JSON_INCLUDE_DIR nlohmann/json.hpp)
if(NOT FD_JSON_INCLUDE_DIR)
  message(FATAL_ERROR "flexdist needs the headers of nlohmann-json: install nlohmann-json3-dev")
endif()

foreach(layer IN LISTS layers)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  list(APPEND core_sources ${sources})
endforeach()

# The tests of the core's insides link these objects; everyone else links the shared library.
add_library(flexdist_core OBJECT ${core_sources})
target_include_directories(flexdist_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(flexdist_core SYSTEM PRIVATE ${FD_JSON_INCLUDE_DIR})
target_link_libraries(flexdist_core PUBLIC flexdist_headers Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(flexdist_core PRIVATE FD_VERSION="${PROJECT_VERSION}")
target_compile_options(flexdist_core PRIVATE -fno-semantic-interposition -fopenmp-simd)

add_library(flexdist SHARED $<TARGET_OBJECTS:flexdist_core>)
add_library(flexdist::flexdist ALIAS flexdist)
target_link_libraries(flexdist PUBLIC flexdist_headers PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# nodelete: its threads and fork handlers must not outlive its code.
target_link_options(flexdist PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" "LINKER:-z,nodelete")
set_target_properties(flexdist PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${FD_TREE}/lib)
