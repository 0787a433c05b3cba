add_executable(rdma-native-bench loop.cpp main.cpp)
target_link_libraries(rdma-native-bench PRIVATE ulnet_rdma_objects verbs_double ulnet_core)
set_target_properties(rdma-native-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Checks that it runs and that each message arrives, not how fast.
add_test(NAME rdma_native_bench_runs COMMAND rdma-native-bench --samples 1 --cold-mib 1)
