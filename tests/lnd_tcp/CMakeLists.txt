add_compile_definitions(CERTIFICATES_SCRIPT="${CMAKE_CURRENT_SOURCE_DIR}/certificates")

ulnet_test(tcp_protocol_test SOURCES handshake_test.cpp framer_test.cpp link_test.cpp progress_test.cpp
           channel_test.cpp spread_test.cpp LIBRARIES ulnet_tcp LABELS tcp)
ulnet_test(tcp_socket_test SOURCES node_test.cpp raw_peer_test.cpp tls_test.cpp bad_buffer_test.cpp
           shortcut_test.cpp LIBRARIES ulnet_tcp PkgConfig::openssl LABELS tcp)
ulnet_test(tcp_allocation_test SOURCES allocation_test.cpp LIBRARIES ulnet_tcp LABELS tcp)

# The driver again, as a build without the optional libraries has it. Only the control thread comes
# from ulnet_tcp: if that needed more than these files define, the link would fail.
get_target_property(bare ulnet_tcp SOURCES)
list(FILTER bare EXCLUDE REGEX "/(tls/[^/]*|uring_engine.cpp|control_thread.cpp)$")
ulnet_test(tcp_bare_build_test SOURCES bare_build_test.cpp ${bare}
           ${PROJECT_SOURCE_DIR}/lnd_tcp/system/without_liburing.cpp
           ${PROJECT_SOURCE_DIR}/lnd_tcp/tls/without_openssl.cpp
           ${PROJECT_SOURCE_DIR}/lnet/rpc/checksum.cpp LIBRARIES ulnet_tcp LABELS tcp)
target_compile_definitions(tcp_bare_build_test PRIVATE ULNET_WITHOUT_ISAL)

ulnet_test_program(tcp_namespace_test SOURCES namespace_test.cpp LIBRARIES ulnet_tcp)
add_test(NAME tcp_namespace_test
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/in-namespace $<TARGET_FILE:tcp_namespace_test>)
set_tests_properties(tcp_namespace_test PROPERTIES LABELS tcp SKIP_RETURN_CODE 77)

ulnet_conformance(conformance_tcp SOURCES conformance.cpp LIBRARIES ulnet_tcp LABELS tcp)

add_executable(tcp_flood flood.cpp)
target_link_libraries(tcp_flood PRIVATE ulnet_tcp)
add_test(NAME tcp_under_flood
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/under-flood $<TARGET_FILE:lnet-selftest>
                 $<TARGET_FILE:tcp_flood> 200 0.1 1)
add_test(NAME tcp_tls_tools
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tls_tools.sh $<TARGET_FILE:lnet-selftest>
                 $<TARGET_FILE:lnetd> $<TARGET_FILE:ulnetctl>)
set_tests_properties(tcp_under_flood tcp_tls_tools
                     PROPERTIES LABELS tools SKIP_RETURN_CODE 77)

ulnet_time_limit(20 tcp_protocol_test tcp_allocation_test)
ulnet_time_limit(60 tcp_under_flood tcp_tls_tools)
ulnet_time_limit(120 tcp_socket_test tcp_namespace_test)
