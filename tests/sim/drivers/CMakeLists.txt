add_library(simulated_drivers STATIC streams.cpp tcp_network.cpp rdma_network.cpp)
set_target_properties(simulated_drivers PROPERTIES UNITY_BUILD ON)
target_compile_options(simulated_drivers PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(simulated_drivers PUBLIC simulator ulnet_tcp ulnet_rdma_objects verbs_double)

add_executable(sim_drivers main.cpp)
target_compile_options(sim_drivers PRIVATE -O0)
target_link_libraries(sim_drivers PRIVATE simulator_stories simulated_drivers)
# A seed takes half a second unoptimised. From 200 up, a run must also reach the rarer branches.
add_test(NAME sim_drivers COMMAND sim_drivers --seeds 60)
get_directory_property(limit_seconds DIRECTORY .. DEFINITION limit_seconds)
set_tests_properties(sim_drivers PROPERTIES TIMEOUT ${limit_seconds})
