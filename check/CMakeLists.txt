file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(flexdist_check STATIC ${sources})
target_include_directories(flexdist_check PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(flexdist_check PUBLIC flexdist)
