if(NOT TARGET ulustre)
  return()
endif()

ulnet_test(lustre_client_test
           SOURCES capture_test.cpp connection_test.cpp names_test.cpp program_test.cpp
                   reading_test.cpp server.cpp
           LIBRARIES lustre_client ulnet_tcp LABELS lustre_client)
target_compile_definitions(lustre_client_test PRIVATE ULUSTRE_PATH="$<TARGET_FILE:ulustre>")
add_dependencies(lustre_client_test ulustre)

add_test(NAME lustre_client_mount
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with-fuse $<TARGET_FILE:lustre_client_test> [mount])
add_test(NAME lustre_client_capture
         COMMAND ${PROJECT_SOURCE_DIR}/tests/captures/with-captures
                 $<TARGET_FILE:lustre_client_test> [capture])
set_tests_properties(lustre_client_mount lustre_client_capture PROPERTIES
                     LABELS lustre_client SKIP_RETURN_CODE 77 TIMEOUT 60)
