find_package(CLI11 REQUIRED)

add_library(ulnet_cli STATIC cli/options.cpp cli/node_setup.cpp)
target_link_libraries(ulnet_cli PUBLIC ulnet PRIVATE CLI11::CLI11)
# CLI11 is slow to compile, and its speed at run time is of no account.
set_source_files_properties(cli/options.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_compile_definitions(ulnet_cli PUBLIC ULNET_VERSION="${PROJECT_VERSION}")

add_executable(lnetd lnetd/main.cpp lnetd/daemon.cpp lnetd/metrics_server.cpp)
target_link_libraries(lnetd PRIVATE ulnet_cli ulnet_selftest spdlog::spdlog)

add_executable(ulnetctl ulnetctl/main.cpp ulnetctl/alone.cpp ulnetctl/client.cpp
               ulnetctl/command_line.cpp ulnetctl/lustre_names.cpp)
target_link_libraries(ulnetctl PRIVATE ulnet_cli)

install(TARGETS lnetd ulnetctl)
install(FILES ${PROJECT_SOURCE_DIR}/man/lnetd.8 ${PROJECT_SOURCE_DIR}/man/ulnetctl.8
        DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
install(FILES ${PROJECT_SOURCE_DIR}/man/lnet.conf.5 DESTINATION ${CMAKE_INSTALL_MANDIR}/man5)
install(FILES packaging/ulnetctl.bash RENAME ulnetctl
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES packaging/lnetd.service DESTINATION lib/systemd/system)
install(FILES packaging/ulnet.sysusers RENAME ulnet.conf DESTINATION lib/sysusers.d)

# Links under the names of Lustre's tools. An installation keeps them off PATH, since the host may
# have the real ones; only their own package puts them where scripts expect them.
function(link_lustre_names folder programs)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${programs}/ulnetctl ${folder}/lnetctl SYMBOLIC)
  file(CREATE_LINK ${programs}/ulnetctl ${folder}/lctl SYMBOLIC)
  file(CREATE_LINK ${programs}/lnet-selftest ${folder}/lst SYMBOLIC)
endfunction()
function(install_lustre_names destination)
  file(RELATIVE_PATH programs /${destination} /${CMAKE_INSTALL_BINDIR})
  link_lustre_names(${CMAKE_CURRENT_BINARY_DIR}/links/${destination} ${programs})
  install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/links/${destination}/ DESTINATION ${destination}
          ${ARGN})
endfunction()
link_lustre_names(${PROJECT_BINARY_DIR}/lustre-names ../bin)
install_lustre_names(${CMAKE_INSTALL_LIBEXECDIR}/ulnet/lustre-names)
install_lustre_names(${CMAKE_INSTALL_SBINDIR} COMPONENT names EXCLUDE_FROM_ALL)
