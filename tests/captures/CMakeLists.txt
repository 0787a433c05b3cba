ulnet_test_program(captures_test SOURCES tcp_test.cpp rdma_test.cpp
                   LIBRARIES ulnet_tcp ulnet_rdma_wire ulnet_selftest)
add_test(NAME captures_test
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with-captures $<TARGET_FILE:captures_test>)
set_tests_properties(captures_test PROPERTIES LABELS captures SKIP_RETURN_CODE 77 TIMEOUT 60)

add_test(NAME captures_dissect
         COMMAND ${PROJECT_SOURCE_DIR}/tests/lnd_tcp/in-namespace
                 ${CMAKE_CURRENT_SOURCE_DIR}/dissect $<TARGET_FILE:lnet-selftest>)
set_tests_properties(captures_dissect PROPERTIES LABELS captures SKIP_RETURN_CODE 77 TIMEOUT 60)
