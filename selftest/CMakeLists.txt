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
# CLI11 is a third of the console's build, and unlike the rest its users seldom change.
set_target_properties(ulnet_selftest_console PROPERTIES UNITY_BUILD_MODE GROUP)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP console)
set_source_files_properties(cli/options.cpp lst/arguments.cpp PROPERTIES UNITY_GROUP flags)

add_executable(lnet-selftest main.cpp)
target_link_libraries(lnet-selftest PRIVATE ulnet_selftest_console)
if(ULNET_BUILD_RDMA)
  add_dependencies(lnet-selftest ulnet_o2ib)
endif()

install(TARGETS lnet-selftest)
install(PROGRAMS lst/lsmod DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/ulnet/lst-scripts)
install(FILES ${PROJECT_SOURCE_DIR}/man/lnet-selftest.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
