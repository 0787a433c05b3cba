add_library(conformance_suite OBJECT pair.cpp data_test.cpp delivery_test.cpp life_test.cpp
            release_test.cpp rpc_test.cpp shutdown_test.cpp straight_test.cpp)
target_compile_options(conformance_suite PRIVATE -O0 -UNDEBUG)
target_link_libraries(conformance_suite PUBLIC ulnet_rpc Catch2::Catch2)

# Builds every program that runs the suite.
add_custom_target(conformance)

# A test's limit is four to ten times its usual time, which a busy machine can use up. Sanitizers and
# counting lines make it several times slower again, and an emulated CPU about twenty times.
function(ulnet_time_limit seconds)
  if(CMAKE_CXX_FLAGS MATCHES "-fsanitize|-fprofile")
    math(EXPR seconds "${seconds} * 4")
  elseif(CMAKE_CROSSCOMPILING)
    math(EXPR seconds "${seconds} * 20")
  endif()
  set_tests_properties(${ARGN} PROPERTIES TIMEOUT ${seconds})
endfunction()

# Runs the suite over the subjects that SOURCES define. WRAPPER is a command to run it under.
function(ulnet_conformance name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES;LABELS;WRAPPER" ${ARGN})
  ulnet_test_program(${name} SOURCES ${arg_SOURCES} LIBRARIES conformance_suite ${arg_LIBRARIES})
  add_dependencies(conformance ${name})
  add_test(NAME ${name} COMMAND ${arg_WRAPPER} $<TARGET_FILE:${name}>)
  set_tests_properties(${name} PROPERTIES LABELS "conformance;${arg_LABELS}")
  if("rdma" IN_LIST arg_LABELS)  # It may run in an emulated guest.
    ulnet_time_limit(300 ${name})
  else()
    ulnet_time_limit(60 ${name})
  endif()
endfunction()

ulnet_conformance(conformance_loopback SOURCES loopback.cpp)

# For drivers that are built elsewhere.
ulnet_test_program(ulnet-conformance SOURCES runner.cpp LIBRARIES conformance_suite)
target_link_options(ulnet-conformance PRIVATE LINKER:--wrap=main)
set_target_properties(ulnet-conformance PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS ulnet-conformance COMPONENT dev)
install(FILES ${PROJECT_SOURCE_DIR}/man/ulnet-conformance.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1
        COMPONENT dev)
add_dependencies(ulnet_installed ulnet-conformance)
