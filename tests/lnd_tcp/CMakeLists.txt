ulnet_test(tcp_protocol_test SOURCES handshake_test.cpp framer_test.cpp link_test.cpp
           LIBRARIES ulnet_tcp LABELS tcp)
ulnet_test(tcp_socket_test SOURCES node_test.cpp raw_peer_test.cpp LIBRARIES ulnet_tcp LABELS tcp)
ulnet_test(tcp_allocation_test SOURCES allocation_test.cpp LIBRARIES ulnet_tcp LABELS tcp)

ulnet_test_program(tcp_namespace_test SOURCES namespace_test.cpp LIBRARIES ulnet_tcp)
add_test(NAME tcp_namespace_test
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/in-namespace $<TARGET_FILE:tcp_namespace_test>)
set_tests_properties(tcp_namespace_test PROPERTIES LABELS tcp SKIP_RETURN_CODE 77 TIMEOUT 600)

ulnet_conformance(conformance_tcp SOURCES conformance.cpp LIBRARIES ulnet_tcp LABELS tcp)
