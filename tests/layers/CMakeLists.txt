add_test(NAME layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${PROJECT_SOURCE_DIR})
add_test(NAME layers_planted COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/plant-faults ${PROJECT_SOURCE_DIR})
ulnet_time_limit(30 layers layers_planted)
