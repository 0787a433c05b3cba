add_subdirectory(${PROJECT_SOURCE_DIR}/examples/unix_driver unix_driver)

# A module for a net type that has no name, and one that claims another release.
foreach(kind numbered other_release)
  add_library(${kind}_driver MODULE stand_in.cpp)
  target_link_libraries(${kind}_driver PRIVATE ulnet::ulnet)
  target_compile_options(${kind}_driver PRIVATE -O0)
endforeach()
target_compile_definitions(other_release_driver PRIVATE OTHER_RELEASE)
set_target_properties(unix_driver numbered_driver other_release_driver PROPERTIES
                      PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_test(NAME driver_modules COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/modules.sh
                                     $<TARGET_FILE_DIR:lnetd> ${CMAKE_CURRENT_BINARY_DIR})
set_tests_properties(driver_modules PROPERTIES LABELS drivers TIMEOUT 30)

ulnet_test(driver_kit_test SOURCES kit_test.cpp LIBRARIES ulnet_config LABELS drivers)
