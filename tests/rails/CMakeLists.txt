add_executable(rails-node main.cpp load.cpp)
set_target_properties(rails-node PROPERTIES UNITY_BUILD ON)
target_link_libraries(rails-node PRIVATE ulnet)

function(rails_case name label)
  add_test(NAME rails-${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run $<TARGET_FILE:rails-node> ${name})
  set_tests_properties(rails-${name} PROPERTIES LABELS "rails;${label}" SKIP_RETURN_CODE 77
                                                TIMEOUT 180)
endfunction()

foreach(name two-nets one-net slow-peer routers)
  rails_case(${name} tcp)
endforeach()
add_dependencies(rails-node ulnet_o2ib)
rails_case(rdma-router rdma)  # rdma-mixed boots two more guests, and is run by hand.
