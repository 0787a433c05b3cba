add_executable(path_bench path_bench.cpp)
target_link_libraries(path_bench PRIVATE simulator)
