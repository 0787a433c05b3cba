ulnet_test_program(rig_test SOURCES data_test.cpp strictness_test.cpp
                   LIBRARIES ulnet_rig verbs_test_support PkgConfig::verbs_test_rdma_core)

add_test(NAME rig_launcher COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with_rig.sh
                                   ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/with-rig $<TARGET_FILE:rig_test>)
set_tests_properties(rig_launcher PROPERTIES LABELS rig TIMEOUT 60)

foreach(model mlx5 mlx5-roce bnxt_re irdma)
  if(model MATCHES mlx5)
    set(cases "~[.]")
  else()
    set(cases "~[.]~[mlx5]")
  endif()
  ulnet_rig_test(rig_model_${model} ${model} $<TARGET_FILE:rig_test> ${cases})
  ulnet_rig_test(rig_rping_${model} ${model} ${CMAKE_CURRENT_SOURCE_DIR}/rping.sh)
  # The program that runs the conformance suite on a real device runs here unchanged.
  ulnet_rig_test(rig_conformance_${model} ${model} $<TARGET_FILE:conformance_rdma_real>)
endforeach()

# ulnet_rig_variant(NAME MODEL TUNABLE...): the suite again, through the module, with other settings.
function(ulnet_rig_variant name model)
  list(TRANSFORM ARGN PREPEND "--tunable;" OUTPUT_VARIABLE tunables)
  ulnet_rig_test(rig_conformance_${model}_${name} ${model} $<TARGET_FILE:ulnet-conformance>
                 $<TARGET_FILE:ulnet_o2ib> 198.18.0.1@o2ib 198.18.1.1@o2ib ${tunables})
endfunction()

ulnet_rig_variant(classic_verbs mlx5 extended_verbs=0 cqe_size=64)
ulnet_rig_variant(shared_receives mlx5 shared_receive_queue=1 extensions=0)
ulnet_rig_variant(dc mlx5 dc=1)
ulnet_rig_variant(dc mlx5-roce dc=1 dc_initiators=1 srq_depth=16)
# Before rdma-core 64 this provider crashes with a shared queue, so the driver must do without.
ulnet_rig_variant(shared_receives bnxt_re shared_receive_queue=1)

# The selftest finds a device by itself. irdma registers memory as soon as it is opened, which must
# not come before the driver's preparation for fork().
ulnet_rig_test(rig_selftest_irdma irdma $<TARGET_FILE:lnet-selftest> run --net o2ib --check --seconds 0.5)
set_tests_properties(rig_selftest_irdma PROPERTIES FAIL_REGULAR_EXPRESSION unsafe)
