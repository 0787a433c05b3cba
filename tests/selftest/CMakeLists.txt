file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
ulnet_test(selftest_test SOURCES ${sources} LIBRARIES ulnet_selftest_console)
set_target_properties(selftest_test PROPERTIES UNITY_BUILD ON)
target_compile_definitions(selftest_test PRIVATE SAVED_RESULTS="${CMAKE_CURRENT_SOURCE_DIR}/saved")
ulnet_time_limit(90 selftest_test)

set(program $<TARGET_FILE:lnet-selftest>)
foreach(script cli_tcp cli_shm cli_lst cli_cluster man_page)
  add_test(NAME selftest_${script} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh ${program})
  ulnet_time_limit(180 selftest_${script})
endforeach()
add_test(NAME selftest_cli_routed COMMAND ${PROJECT_SOURCE_DIR}/tests/lnd_tcp/in-namespace unshare --mount
                                          ${CMAKE_CURRENT_SOURCE_DIR}/cli_routed.sh ${program})
set_tests_properties(selftest_cli_routed PROPERTIES SKIP_RETURN_CODE 77)
ulnet_time_limit(120 selftest_cli_routed)
add_test(NAME selftest_cli_rdma COMMAND ${PROJECT_SOURCE_DIR}/utils/lab/with-rdma
                                        ${CMAKE_CURRENT_SOURCE_DIR}/cli_rdma.sh ${program})
set_tests_properties(selftest_cli_rdma PROPERTIES LABELS rdma TIMEOUT 360)
