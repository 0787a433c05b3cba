foreach(script backup commands doctor frozen manuals permissions scale service site_files)
  add_test(NAME admin_${script} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh
                                        $<TARGET_FILE_DIR:lnetd>)
  set_tests_properties(admin_${script} PROPERTIES LABELS admin SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()

add_test(NAME admin_rdma COMMAND ${PROJECT_SOURCE_DIR}/utils/lab/with-rdma
                                 ${CMAKE_CURRENT_SOURCE_DIR}/rdma.sh $<TARGET_FILE_DIR:lnetd>)
set_tests_properties(admin_rdma PROPERTIES LABELS "admin;rdma" TIMEOUT 600)
