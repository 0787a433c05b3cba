find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

add_library(ulnet_cli STATIC cli/options.cpp cli/node_setup.cpp)
target_link_libraries(ulnet_cli PUBLIC ulnet PRIVATE CLI11::CLI11)
# CLI11 is slow to compile, and its speed at run time is of no account.
set_source_files_properties(cli/options.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_compile_definitions(ulnet_cli PUBLIC ULNET_VERSION="${PROJECT_VERSION}")

add_executable(lnetd lnetd/main.cpp lnetd/daemon.cpp lnetd/metrics_server.cpp)
target_link_libraries(lnetd PRIVATE ulnet_cli ulnet_selftest spdlog::spdlog PkgConfig::systemd)

add_executable(ulnetctl ulnetctl/main.cpp ulnetctl/alone.cpp ulnetctl/client.cpp
               ulnetctl/command_line.cpp)
target_link_libraries(ulnetctl PRIVATE ulnet_cli)

install(TARGETS lnetd ulnetctl)
install(FILES ${PROJECT_SOURCE_DIR}/man/lnetd.8 ${PROJECT_SOURCE_DIR}/man/ulnetctl.8
        DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
install(FILES ${PROJECT_SOURCE_DIR}/man/lnet.conf.5 DESTINATION ${CMAKE_INSTALL_MANDIR}/man5)
install(FILES packaging/ulnetctl.bash RENAME ulnetctl
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES packaging/lnetd.service DESTINATION lib/systemd/system)
install(FILES packaging/ulnet.sysusers RENAME ulnet.conf DESTINATION lib/sysusers.d)
