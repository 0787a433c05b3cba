# A driver module, built against an installed ulnet: cmake -B build && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(unix_driver LANGUAGES CXX)

if(NOT TARGET ulnet::ulnet)
  find_package(ulnet REQUIRED)
  install(FILES $<TARGET_FILE:unix_driver> DESTINATION ${ulnet_MODULE_DIR})
endif()

add_library(unix_driver MODULE connection.cpp driver.cpp)
target_link_libraries(unix_driver PRIVATE ulnet::ulnet)
set_target_properties(unix_driver PROPERTIES PREFIX "" OUTPUT_NAME unix
                      CXX_VISIBILITY_PRESET hidden)
