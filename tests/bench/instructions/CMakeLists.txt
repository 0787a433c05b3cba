# The counts belong to one compiler and one set of flags, so only the default preset has the test.
find_path(callgrind_header_dir valgrind/callgrind.h)
if(NOT callgrind_header_dir OR NOT CMAKE_BUILD_TYPE STREQUAL "Release")
  return()
endif()

add_executable(message_loop message_loop.cpp)
target_link_libraries(message_loop PRIVATE ulnet_rdma_objects verbs_double ulnet_tcp)
file(WRITE ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/message_loop.toolchain
     "${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} "
     "${CMAKE_CXX_FLAGS}${CMAKE_CXX_FLAGS_RELEASE} unity=${CMAKE_UNITY_BUILD}\n")

set(count ${CMAKE_CURRENT_SOURCE_DIR}/run --build ${PROJECT_BINARY_DIR})
add_test(NAME instructions_per_message COMMAND ${count})
add_test(NAME instructions_check_finds_a_planted_rise COMMAND ${count} --prove)
set_tests_properties(instructions_per_message instructions_check_finds_a_planted_rise
                     PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 60)
