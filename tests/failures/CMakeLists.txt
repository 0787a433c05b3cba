add_executable(failure_test injector.cpp main.cpp story.cpp system_calls.cpp)
target_compile_options(failure_test PRIVATE -O0)
target_link_libraries(failure_test PRIVATE ulnet)
# Its wrappers have the symbols of functions that the other files call.
set_source_files_properties(system_calls.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(failure_test PROPERTIES ENABLE_EXPORTS ON)
add_test(NAME failure_test COMMAND failure_test)
set_tests_properties(failure_test PROPERTIES LABELS "failures;tcp")
ulnet_time_limit(90 failure_test)
