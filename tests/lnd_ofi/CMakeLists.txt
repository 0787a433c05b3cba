if(NOT ULNET_BUILD_OFI)
  return()
endif()

# The suite runs on shm, which is quick and uses RMA, and the other two on tcp. ./providers runs the
# first two on every provider, which CI has no time for.
add_test(NAME conformance_ofi COMMAND ulnet-conformance ofi 127.86.0.1@ofi 127.86.0.2@ofi
                                      --tunable provider=shm --tunable accept_port=15986)
set_tests_properties(conformance_ofi PROPERTIES LABELS ofi)

# The scripted peer makes its handshake and its endpoint with the driver's own parts.
set(parts settings.cpp control/line.cpp control/notice.cpp fabric/handles.cpp fabric/provider.cpp)
list(TRANSFORM parts PREPEND ${PROJECT_SOURCE_DIR}/lnd_ofi/)
pkg_check_modules(libfabric REQUIRED IMPORTED_TARGET libfabric)
ulnet_test(ofi_test SOURCES memory_test.cpp peer_test.cpp ${parts}
           LIBRARIES ulnet_config PkgConfig::libfabric LABELS ofi)
add_dependencies(ofi_test ulnet_ofi)

add_test(NAME ofi_site COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/site.sh $<TARGET_FILE_DIR:lnetd>)
set_tests_properties(ofi_site PROPERTIES LABELS ofi SKIP_RETURN_CODE 77)
ulnet_time_limit(120 conformance_ofi ofi_test ofi_site)
