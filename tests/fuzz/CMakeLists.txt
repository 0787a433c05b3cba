option(ULNET_BUILD_FUZZERS "Build the fuzzers, which need clang" OFF)

# Declared in every build, so that the linter reads it.
file(GLOB sources CONFIGURE_DEPENDS harness/*.cpp targets/*.cpp)
add_executable(fuzz ${sources})
set_target_properties(fuzz PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(fuzz PRIVATE simulated_drivers verbs_test_support ulnet_admin ulnet_rpc
                      ulnet_selftest ulnet_shm lustre_wire)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
if(NOT ULNET_BUILD_FUZZERS)
  set_target_properties(fuzz PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

foreach(target admin config discovery handshakes lustre nids rdma rpc selftest shm tcp)
  add_test(NAME fuzz_${target} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/short $<TARGET_FILE:fuzz> ${target})
  set_tests_properties(fuzz_${target} PROPERTIES LABELS fuzz TIMEOUT 600)
endforeach()
