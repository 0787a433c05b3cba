cmake_minimum_required(VERSION 3.25)

file(STRINGS lnet/include/ulnet/version.h version REGEX "^#define ULNET_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
set_property(DIRECTORY PROPERTY CMAKE_CONFIGURE_DEPENDS lnet/include/ulnet/version.h)
project(ulnet VERSION ${version} DESCRIPTION "LNet, the network layer of Lustre, in user space"
        LANGUAGES CXX)
include(GNUInstallDirs)

# As part of another project, only the library is built.
option(ULNET_BUILD_RDMA "Build the RDMA driver, which needs rdma-core" ${PROJECT_IS_TOP_LEVEL})
option(ULNET_BUILD_OFI "Build the libfabric driver" ${PROJECT_IS_TOP_LEVEL})
option(ULNET_BUILD_PROGRAMS "Build lnetd, ulnetctl, lnet-selftest and ulustre" ${PROJECT_IS_TOP_LEVEL})
include(CMakeDependentOption)
cmake_dependent_option(ULNET_BUILD_TESTS "Build the tests, benchmarks and examples"
                       ${PROJECT_IS_TOP_LEVEL} "ULNET_BUILD_RDMA;ULNET_BUILD_PROGRAMS" OFF)
option(ULNET_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CXX_FLAGS)
  set(CMAKE_BUILD_TYPE Release)
endif()
# As one unit for each target, a build takes a third of the time.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(ULNET_MODULE_DIR ${PROJECT_BINARY_DIR}/lib/ulnet)
add_compile_options(-Wall -Wextra $<$<BOOL:${ULNET_WERROR}>:-Werror>)

include(cmake/manual.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(lnet)

# The parts of the library, with their internals, for our own programs and tests. Each adds itself.
add_library(ulnet INTERFACE)
target_link_libraries(ulnet INTERFACE ulnet_core)

add_subdirectory(lnet/config)
add_subdirectory(lnet/admin)
add_subdirectory(lnet/rpc)
add_subdirectory(lnd_shm)
add_subdirectory(lnd_tcp)
add_subdirectory(lnet/c)
include(cmake/library.cmake)

# All that `cmake --install` needs.
add_custom_target(ulnet_installed)
add_dependencies(ulnet_installed ulnet_shared ulnet_static)

if(ULNET_BUILD_RDMA)
  add_subdirectory(lnd_rdma)
endif()

if(ULNET_BUILD_OFI)
  add_subdirectory(lnd_ofi)
endif()

if(ULNET_BUILD_PROGRAMS)
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME programs)
  add_subdirectory(selftest)
  add_subdirectory(utils)
  add_dependencies(ulnet_installed lnetd ulnetctl lnet-selftest)
  if(ULNET_HAS_FUSE AND ULNET_HAS_ISAL)
    add_subdirectory(lustre_client)
    add_dependencies(ulnet_installed ulustre)
  endif()
endif()

if(ULNET_BUILD_TESTS)
  enable_language(C)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT ULNET_PORTABLE)
  include(cmake/packages.cmake)
endif()
