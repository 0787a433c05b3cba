add_executable(rdma-native-bench loop.cpp main.cpp)
target_link_libraries(rdma-native-bench PRIVATE ulnet_rdma_objects verbs_double ulnet_core)
set_target_properties(rdma-native-bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Checks that it runs and that each message arrives, not how fast.
add_test(NAME rdma_native_bench_runs COMMAND rdma-native-bench --samples 1 --cold-mib 1)

# Only the comparison needs the other libraries, and ./run says so if this was left out.
pkg_check_modules(rdma_rivals QUIET IMPORTED_TARGET ucx libfabric)
find_path(CALLGRIND_INCLUDE_DIR valgrind/callgrind.h)
if(rdma_rivals_FOUND AND CALLGRIND_INCLUDE_DIR)
  add_executable(rdma-peer-bench EXCLUDE_FROM_ALL peers/main.cpp peers/fabric_end.cpp
                                                  peers/ucx_end.cpp peers/ulnet_end.cpp)
  target_link_libraries(rdma-peer-bench PRIVATE PkgConfig::rdma_rivals fmt::fmt ulnet)
  add_dependencies(rdma-peer-bench ulnet_o2ib)
endif()
