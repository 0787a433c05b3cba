find_package(Catch2 REQUIRED)
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  target_include_directories(Catch2::Catch2 SYSTEM INTERFACE
                             ${CMAKE_CURRENT_SOURCE_DIR}/support/catch2_v3)
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
# A program finds the modules in ../lib/ulnet.
file(CREATE_LINK ../lib ${PROJECT_BINARY_DIR}/tests/lib SYMBOLIC)

# ulnet_test_program(NAME SOURCES files... [LIBRARIES targets...])
# Tests are built without optimisation: Catch2's macros make that several times faster.
function(ulnet_test_program name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE -O0 -UNDEBUG)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} ulnet_core Catch2::Catch2WithMain)
endfunction()

# The same, run by ctest under its name, with [LABELS labels...]. One that needs more than a few
# seconds sets its own ulnet_time_limit().
function(ulnet_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES;LABELS" ${ARGN})
  ulnet_test_program(${name} SOURCES ${arg_SOURCES} LIBRARIES ${arg_LIBRARIES})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}")
  ulnet_time_limit(30 ${name})
endfunction()

file(GLOB_RECURSE lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CMakeLists.txt)
list(REMOVE_ITEM lists CMakeLists.txt conformance/CMakeLists.txt rig/CMakeLists.txt
     package/consumer/CMakeLists.txt)
# These two come first, since other folders use their functions.
add_subdirectory(conformance)
add_subdirectory(rig)
foreach(list ${lists})
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
