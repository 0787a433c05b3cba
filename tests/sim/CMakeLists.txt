add_library(simulator STATIC cluster.cpp traffic.cpp lnd_wires.cpp lnd_fabric.cpp chaos.cpp
            chaos_main.cpp)
set_target_properties(simulator PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(simulator PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(simulator PUBLIC ulnet_core)

add_executable(sim_lnd lnd_main.cpp)
target_link_libraries(sim_lnd PRIVATE simulator)
add_test(NAME sim_lnd COMMAND sim_lnd --seeds 200)

add_executable(sim_scale scale.cpp)
target_compile_options(sim_scale PRIVATE -O0)
target_link_libraries(sim_scale PRIVATE simulator)
add_test(NAME sim_scale_killed COMMAND sim_scale 200 killed)
add_test(NAME sim_scale_silent COMMAND sim_scale 200 silent)
