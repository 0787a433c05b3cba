add_library(simulator STATIC cluster.cpp traffic.cpp lnd_wires.cpp lnd_fabric.cpp kernel_router.cpp)
target_link_libraries(simulator PUBLIC ulnet_core)

add_library(simulator_stories STATIC chaos.cpp chaos_main.cpp identity_stories.cpp load_stories.cpp
            recovery_stories.cpp run.cpp site.cpp)
target_link_libraries(simulator_stories PUBLIC simulator)

foreach(library simulator simulator_stories)
  set_target_properties(${library} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${library} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

add_executable(sim_lnd lnd_main.cpp)
target_link_libraries(sim_lnd PRIVATE simulator_stories)
add_test(NAME sim_lnd COMMAND sim_lnd --seeds 200)

add_executable(sim_scale scale.cpp)
target_compile_options(sim_scale PRIVATE -O0)
target_link_libraries(sim_scale PRIVATE simulator)
add_test(NAME sim_scale_killed COMMAND sim_scale 200 killed)
add_test(NAME sim_scale_silent COMMAND sim_scale 200 silent)

# Unoptimised and sanitized builds take ten times as long.
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  set(limit_seconds 30)
else()
  set(limit_seconds 300)
endif()
set_tests_properties(sim_lnd sim_scale_killed sim_scale_silent PROPERTIES TIMEOUT ${limit_seconds})
