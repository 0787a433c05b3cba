add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE ulnet::ulnet)
set_target_properties(hello PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
add_test(NAME example_hello COMMAND hello)
set_tests_properties(example_hello PROPERTIES PASS_REGULAR_EXPRESSION "127.0.88.2@tcp says hello")

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
add_subdirectory(ulfs)
add_subdirectory(tutorial)
add_test(NAME example_tutorial
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tutorial/check ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set_tests_properties(example_hello example_tutorial PROPERTIES TIMEOUT 30)
