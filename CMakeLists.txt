cmake_minimum_required(VERSION 3.25)
project(ulnet VERSION 0.1.0 LANGUAGES CXX)

option(ULNET_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(ULNET_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(ULNET_MODULE_DIR ${PROJECT_BINARY_DIR}/lib/ulnet)
add_compile_options(-Wall -Wextra $<$<BOOL:${ULNET_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Boost 1.81 REQUIRED CONFIG)
find_package(fmt REQUIRED)

add_subdirectory(lnet)

# What applications link: the core and the TCP driver. The RDMA driver is a module.
add_library(ulnet INTERFACE)
add_library(ulnet::ulnet ALIAS ulnet)
target_link_libraries(ulnet INTERFACE ulnet_core)

add_subdirectory(lnet/config)
add_subdirectory(lnet/admin)
add_subdirectory(lnet/rpc)
add_subdirectory(lnd_tcp)
add_subdirectory(lnd_rdma)
add_subdirectory(selftest)
add_subdirectory(utils)

if(ULNET_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
