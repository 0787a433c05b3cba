# Also a project of its own, against an installed ulnet: cmake -S examples/ulfs -B build-ulfs
cmake_minimum_required(VERSION 3.25)
project(ulfs LANGUAGES CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(ulnet REQUIRED)
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(ulfs_fuse REQUIRED IMPORTED_TARGET fuse3)
pkg_check_modules(ulfs_uring REQUIRED IMPORTED_TARGET liburing)
set(CMAKE_CXX_STANDARD 20)

add_executable(ulfs-server server.cpp label.cpp leases.cpp names.cpp objects.cpp)
target_link_libraries(ulfs-server PRIVATE ulnet::ulnet PkgConfig::ulfs_uring)

add_executable(ulfs-mount mount.cpp cluster.cpp seating.cpp)
target_link_libraries(ulfs-mount PRIVATE ulnet::ulnet PkgConfig::ulfs_fuse)
