add_executable(ulfs-forge forge.cpp)
target_compile_options(ulfs-forge PRIVATE -O0)
target_include_directories(ulfs-forge PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(ulfs-forge PRIVATE ulnet::ulnet)

# The case `rdma` boots two guests, and is run by hand.
add_test(NAME ulfs-tcp COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${PROJECT_BINARY_DIR} tcp)
set_tests_properties(ulfs-tcp PROPERTIES LABELS "ulfs;tcp" SKIP_RETURN_CODE 77)
ulnet_time_limit(240 ulfs-tcp)
