# The sweep behind `flexdist bench`. The peers run the same one.
add_library(flexdist_sweep STATIC sweep.cpp)
target_include_directories(flexdist_sweep PUBLIC ${PROJECT_SOURCE_DIR})

add_library(flexdist_own_sweep STATIC own.cpp)
target_link_libraries(flexdist_own_sweep PUBLIC flexdist_sweep flexdist)
