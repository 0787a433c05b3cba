# Preloaded by with-rig. A test that uses rig.hpp also links it.
file(GLOB sources CONFIGURE_DEPENDS control.cpp device/*.cpp kernel/*.cpp vendors/*.cpp)
add_library(ulnet_rig SHARED ${sources})
target_include_directories(ulnet_rig PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(ulnet_rig PRIVATE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
# It is loaded into programs that have no sanitizer. -Og halves the time to build it.
target_compile_options(ulnet_rig PRIVATE -Og -fno-sanitize=all)
target_link_options(ulnet_rig PRIVATE -fno-sanitize=all)

file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/with-rig ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/with-rig
     SYMBOLIC)

# ulnet_rig_test(NAME DEVICES COMMAND...): runs the command under `with-rig DEVICES`.
function(ulnet_rig_test name devices)
  add_test(NAME ${name} COMMAND ${PROJECT_BINARY_DIR}/tests/bin/with-rig ${devices} ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS rig)
  ulnet_time_limit(45 ${name})
endfunction()
