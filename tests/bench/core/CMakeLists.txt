add_executable(path_bench path_bench.cpp)
target_link_libraries(path_bench PRIVATE simulator)

add_executable(scale_bench EXCLUDE_FROM_ALL scale_bench.cpp)
target_link_libraries(scale_bench PRIVATE ulnet_core)
