add_executable(rpc_bench rpc_bench.cpp)
target_link_libraries(rpc_bench PRIVATE ulnet_rpc ulnet_tcp)
