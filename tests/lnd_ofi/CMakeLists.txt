if(NOT ULNET_BUILD_OFI)
  return()
endif()

add_test(NAME conformance_ofi COMMAND ulnet-conformance ofi 127.86.0.1@ofi 127.86.0.2@ofi
                                      --tunable provider=tcp --tunable accept_port=15986)
set_tests_properties(conformance_ofi PROPERTIES LABELS ofi)

add_test(NAME ofi_site COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/site.sh $<TARGET_FILE_DIR:lnetd>)
set_tests_properties(ofi_site PROPERTIES LABELS ofi SKIP_RETURN_CODE 77)
ulnet_time_limit(120 conformance_ofi ofi_site)
