find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS json)

# What a node needs to take part in a selftest.
file(GLOB sources CONFIGURE_DEPENDS service.cpp wire/*.cpp rpc/*.cpp measure/*.cpp load/*.cpp
     node/*.cpp)
add_library(ulnet_selftest STATIC ${sources})
target_link_libraries(ulnet_selftest PUBLIC ulnet_core Boost::json)

# The console and its reports. No timed code is here, so a quick build counts for more.
find_package(CLI11 REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS system/*.cpp console/*.cpp analysis/*.cpp report/*.cpp
     lst/*.cpp cli/*.cpp)
add_library(ulnet_selftest_console STATIC ${sources})
target_compile_definitions(ulnet_selftest_console PRIVATE ULNET_VERSION="${PROJECT_VERSION}")
target_compile_options(ulnet_selftest_console PRIVATE $<$<CONFIG:Release>:-Og>)
target_link_libraries(ulnet_selftest_console PUBLIC ulnet_selftest ulnet PRIVATE CLI11::CLI11)
set_target_properties(ulnet_selftest ulnet_selftest_console PROPERTIES UNITY_BUILD ON)
# A third of the console, and unlike the rest it seldom changes.
set_source_files_properties(cli/options.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(lnet-selftest main.cpp)
target_link_libraries(lnet-selftest PRIVATE ulnet_selftest_console)
if(ULNET_BUILD_RDMA)
  add_dependencies(lnet-selftest ulnet_o2ib)
endif()

install(TARGETS lnet-selftest)
install(FILES ${PROJECT_SOURCE_DIR}/man/lnet-selftest.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
