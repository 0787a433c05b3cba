# Only the comparison needs the other libraries, and ./run says so if this was left out.
pkg_check_modules(rivals QUIET IMPORTED_TARGET ucx libfabric)
if(rivals_FOUND)
  find_package(CLI11 REQUIRED)
  add_executable(tcp-peer-bench EXCLUDE_FROM_ALL main.cpp load.cpp socket_channel.cpp
                 uring_channel.cpp ucx_channel.cpp fabric_channel.cpp datagram_channel.cpp
                 ulnet_channel.cpp)
  target_link_libraries(tcp-peer-bench PRIVATE PkgConfig::rivals PkgConfig::liburing CLI11::CLI11
                                               ulnet_shm ulnet_tcp)
endif()
