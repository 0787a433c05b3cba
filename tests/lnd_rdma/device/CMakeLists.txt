ulnet_test_objects(rdma_device_cases
  SOURCES admission_test.cpp extension_test.cpp handshake_test.cpp link_test.cpp
          peer_fault_test.cpp rig.cpp send_path_test.cpp sink_test.cpp spread_test.cpp
          waiting_test.cpp wire_peer.cpp
  LIBRARIES ulnet_core verbs_test_support)

ulnet_test(rdma_double_test
  SOURCES double_only/allocation_test.cpp double_only/containment_test.cpp
          double_only/device_life_test.cpp double_only/injection_test.cpp
          double_only/copies_test.cpp double_only/privilege_test.cpp
          double_only/minimum_test.cpp double_only/technique_test.cpp
  LIBRARIES rdma_device_cases ulnet_rdma_objects verbs_testbed_double)
ulnet_time_limit(400 rdma_double_test)

# The double's own checks against real verbs share this guest.
ulnet_test_program(rdma_real_test
  LIBRARIES rdma_device_cases ulnet_rdma_objects verbs_agreement verbs_testbed_real)
add_test(NAME rdma_real_test
  COMMAND ${PROJECT_SOURCE_DIR}/utils/lab/with-rdma $<TARGET_FILE:rdma_real_test>)
set_tests_properties(rdma_real_test PROPERTIES LABELS rdma TIMEOUT 400)

ulnet_test_objects(rdma_conformance_subjects SOURCES conformance_subjects.cpp
  LIBRARIES ulnet_core verbs_test_support)
ulnet_conformance(conformance_rdma_double
  LIBRARIES rdma_conformance_subjects ulnet_rdma_objects verbs_testbed_double)
ulnet_conformance(conformance_rdma_real
  LIBRARIES rdma_conformance_subjects ulnet_rdma_objects verbs_testbed_real
  LABELS rdma WRAPPER ${PROJECT_SOURCE_DIR}/utils/lab/with-rdma)

# The same cases, and those that look at the ring, through the vendors' own providers.
ulnet_test_program(rdma_provider_test
  SOURCES provider/card_test.cpp provider/dc_test.cpp provider/technique_test.cpp
  LIBRARIES rdma_device_cases ulnet_rdma_objects verbs_testbed_rig)
ulnet_rig_test(rig_driver_on_every_provider mlx5:4,mlx5-roce:4,bnxt_re:4,irdma:4
  $<TARGET_FILE:rdma_provider_test> ~[waits]~[dc]~[.])
ulnet_rig_test(rig_dc mlx5:4,mlx5-roce:4,irdma:1 $<TARGET_FILE:rdma_provider_test> [dc])
ulnet_time_limit(120 rig_driver_on_every_provider rig_dc)
# librdmacm before 52 sorts devices by their addresses cut to 32 bits, and loses some when one that
# has returned lies in another thread's heap.
set_property(TEST rig_driver_on_every_provider rig_dc
             APPEND PROPERTY ENVIRONMENT MALLOC_ARENA_MAX=1)
