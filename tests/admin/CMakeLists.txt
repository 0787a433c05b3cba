foreach(script backup commands doctor frozen lustre_names manuals permissions scale service site_files)
  add_test(NAME admin_${script} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh
                                        $<TARGET_FILE_DIR:lnetd>)
  set_tests_properties(admin_${script} PROPERTIES LABELS admin SKIP_RETURN_CODE 77)
endforeach()
ulnet_time_limit(60 admin_backup admin_commands admin_frozen admin_manuals admin_permissions
                 admin_lustre_names admin_service)
ulnet_time_limit(120 admin_doctor admin_scale)
ulnet_time_limit(240 admin_site_files)

add_test(NAME admin_rdma COMMAND ${PROJECT_SOURCE_DIR}/utils/lab/with-rdma
                                 ${CMAKE_CURRENT_SOURCE_DIR}/rdma.sh $<TARGET_FILE_DIR:lnetd>)
set_tests_properties(admin_rdma PROPERTIES LABELS "admin;rdma" TIMEOUT 180)
