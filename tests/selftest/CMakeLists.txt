file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
ulnet_test(selftest_test SOURCES ${sources} LIBRARIES ulnet_selftest_console)
set_target_properties(selftest_test PROPERTIES UNITY_BUILD ON)

set(program $<TARGET_FILE:lnet-selftest>)
add_test(NAME selftest_cli_tcp COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/cli_tcp.sh ${program})
add_test(NAME selftest_cli_rdma COMMAND ${PROJECT_SOURCE_DIR}/utils/lab/with-rdma
                                        ${CMAKE_CURRENT_SOURCE_DIR}/cli_rdma.sh ${program})
set_tests_properties(selftest_cli_tcp selftest_cli_rdma PROPERTIES TIMEOUT 600)
set_tests_properties(selftest_cli_rdma PROPERTIES LABELS rdma)
