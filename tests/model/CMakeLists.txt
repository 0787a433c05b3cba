add_test(NAME credit_model COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check)
set_tests_properties(credit_model PROPERTIES TIMEOUT 120)
