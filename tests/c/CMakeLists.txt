# As strict C99, which also checks the header.
function(ulnet_c_program name source)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF
                                           LINKER_LANGUAGE CXX)  # For the sanitizers' flags.
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE)
  target_compile_options(${name} PRIVATE -pedantic -Wstrict-prototypes)
  target_link_libraries(${name} PRIVATE ulnet::ulnet)
endfunction()

ulnet_c_program(c_interface_test interface_test.c)
add_dependencies(c_interface_test numbered_driver)
add_test(NAME c_interface_test COMMAND c_interface_test $<TARGET_FILE:numbered_driver>)
ulnet_time_limit(20 c_interface_test)

ulnet_c_program(c_rpc_test rpc_test.c)
add_test(NAME c_rpc_test COMMAND c_rpc_test)
ulnet_time_limit(20 c_rpc_test)

if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")  # A sanitizer has a malloc of its own.
  ulnet_c_program(c_out_of_memory_test out_of_memory_test.c)
  add_test(NAME c_out_of_memory_test COMMAND c_out_of_memory_test)
  ulnet_time_limit(20 c_out_of_memory_test)
endif()

ulnet_c_program(many-processes many_processes.c)
foreach(case tcp routed)
  add_test(NAME many-processes-${case} COMMAND many-processes ${case})
  set_tests_properties(many-processes-${case} PROPERTIES LABELS tcp)
  ulnet_time_limit(30 many-processes-${case})
endforeach()
if(TARGET ulnet_o2ib)
  add_dependencies(many-processes ulnet_o2ib)
  add_test(NAME many-processes-rdma
           COMMAND ${PROJECT_SOURCE_DIR}/utils/lab/with-rdma $<TARGET_FILE:many-processes> o2ib)
  set_tests_properties(many-processes-rdma PROPERTIES LABELS rdma TIMEOUT 150)
endif()
