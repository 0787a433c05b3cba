add_library(verbs_double STATIC
  cm_address.cpp
  cm_connection.cpp
  cm_events.cpp
  completion_queue.cpp
  context.cpp
  engine.cpp
  fabric.cpp
  memory.cpp
  names.cpp
  profiles.cpp
  queue_pair.cpp
  receive_queue.cpp
  send_queue.cpp
  state.cpp)
target_include_directories(verbs_double INTERFACE .)
target_link_libraries(verbs_double PRIVATE fmt::fmt)
set_target_properties(verbs_double PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# A test program links one testbed: the double's, or rdma-core's on a device or on the rig.
pkg_check_modules(verbs_test_rdma_core REQUIRED IMPORTED_TARGET GLOBAL libibverbs librdmacm libmlx5)

# ulnet_test_objects(NAME SOURCES files... [LIBRARIES targets...]): test code for several programs.
function(ulnet_test_objects name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_library(${name} OBJECT ${arg_SOURCES})
  target_compile_options(${name} PRIVATE -O0 -UNDEBUG)
  target_link_libraries(${name} PUBLIC ${arg_LIBRARIES} Catch2::Catch2)
endfunction()

add_library(verbs_test_support STATIC support/raw_endpoint.cpp)
target_include_directories(verbs_test_support PUBLIC support)
ulnet_test_objects(verbs_testbed_double SOURCES support/testbed_double.cpp
  LIBRARIES verbs_test_support verbs_double)
ulnet_test_objects(verbs_testbed_real SOURCES support/testbed_real.cpp
  LIBRARIES verbs_test_support PkgConfig::verbs_test_rdma_core)
ulnet_test_objects(verbs_testbed_rig SOURCES support/testbed_rig.cpp
  LIBRARIES verbs_test_support ulnet_rig PkgConfig::verbs_test_rdma_core)

ulnet_test_objects(verbs_agreement SOURCES checks/agreement_test.cpp LIBRARIES verbs_test_support)
ulnet_test(verbs_double_test SOURCES checks/strictness_test.cpp
  LIBRARIES verbs_agreement verbs_testbed_double)
