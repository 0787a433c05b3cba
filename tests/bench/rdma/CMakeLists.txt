add_executable(rdma-native-bench loop.cpp main.cpp)
target_link_libraries(rdma-native-bench PRIVATE fmt::fmt ulnet ulnet_rig)
add_dependencies(rdma-native-bench ulnet_o2ib)

# These check that it runs and that each message arrives, not how fast.
ulnet_rig_test(rig_native_bench_on_mlx5 mlx5 $<TARGET_FILE:rdma-native-bench> --samples 1
               --cold-mib 1)
add_test(NAME rig_send_paths_on_mlx5 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/paths ${PROJECT_BINARY_DIR}
                                             --samples 1 --cold-mib 1)
set_tests_properties(rig_send_paths_on_mlx5 PROPERTIES LABELS rig TIMEOUT 60)

# Only the comparison needs the other libraries, and ./run says so if this was left out.
pkg_check_modules(rdma_rivals QUIET IMPORTED_TARGET ucx libfabric)
find_path(CALLGRIND_INCLUDE_DIR valgrind/callgrind.h)
if(NOT rdma_rivals_FOUND OR NOT CALLGRIND_INCLUDE_DIR)
  return()
endif()
add_executable(rdma-peer-bench peers/fabric_end.cpp peers/held_clock.cpp peers/main.cpp
                               peers/meter.cpp peers/ucx_end.cpp peers/ulnet_end.cpp)
target_link_libraries(rdma-peer-bench PRIVATE PkgConfig::rdma_rivals fmt::fmt ulnet ulnet_rig)
add_dependencies(rdma-peer-bench ulnet_o2ib)

foreach(library ulnet ucx_rc_mlx5 ucx_rc_verbs ucx_dc_mlx5 libfabric)
  ulnet_rig_test(rig_${library}_on_mlx5 mlx5:4 ${CMAKE_CURRENT_SOURCE_DIR}/check_peers
                 $<TARGET_FILE:rdma-peer-bench> ${library})
endforeach()
