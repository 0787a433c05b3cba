add_executable(rpc_bench rpc_bench.cpp)
target_link_libraries(rpc_bench PRIVATE ulnet_rpc ulnet_shm ulnet_tcp)

if(CMAKE_BUILD_TYPE STREQUAL "Release")
  add_test(NAME rpc_histograms_are_cheap
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run --build ${PROJECT_BINARY_DIR} --instructions)
  set_tests_properties(rpc_histograms_are_cheap PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 60)
endif()
