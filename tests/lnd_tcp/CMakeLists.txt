ulnet_test(tcp-protocol-test SOURCES handshake_test.cpp framer_test.cpp link_test.cpp
           LIBRARIES ulnet_tcp LABELS tcp)
ulnet_test(tcp-socket-test SOURCES node_test.cpp raw_peer_test.cpp LIBRARIES ulnet_tcp LABELS tcp)
ulnet_test(tcp-allocation-test SOURCES allocation_test.cpp LIBRARIES ulnet_tcp LABELS tcp)

ulnet_test_program(tcp-namespace-test SOURCES namespace_test.cpp LIBRARIES ulnet_tcp)
add_test(NAME tcp-namespace-test
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/in-namespace $<TARGET_FILE:tcp-namespace-test>)
set_tests_properties(tcp-namespace-test PROPERTIES LABELS tcp SKIP_RETURN_CODE 77 TIMEOUT 600)
