add_executable(chaos-node board.cpp bulk_server.cpp canvas.cpp initiator.cpp judge.cpp main.cpp node.cpp target.cpp)
set_target_properties(chaos-node PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(chaos-node PRIVATE ulnet)

set(run ${CMAKE_CURRENT_SOURCE_DIR}/run --build ${PROJECT_BINARY_DIR})
add_test(NAME chaos-tcp COMMAND ${run} --seconds 15 --seed 1 tcp)
add_test(NAME chaos-planted-bugs COMMAND ${run} planted-bugs)
add_test(NAME chaos-defaults COMMAND ${run} --seconds 0 --seed 1 defaults)
set_tests_properties(chaos-tcp chaos-planted-bugs chaos-defaults PROPERTIES LABELS "chaos;tcp"
                                                                            SKIP_RETURN_CODE 77)
set_tests_properties(chaos-tcp chaos-defaults PROPERTIES TIMEOUT 150)
set_tests_properties(chaos-planted-bugs PROPERTIES TIMEOUT 60)
