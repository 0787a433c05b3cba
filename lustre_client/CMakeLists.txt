# Of ulnet, this folder uses only the installed headers and library.
pkg_check_modules(lustre_fuse REQUIRED IMPORTED_TARGET fuse3>=3.12)
pkg_check_modules(lustre_checksums REQUIRED IMPORTED_TARGET libisal zlib)

add_library(lustre_wire STATIC wire/checksum.cpp wire/config_log.cpp wire/directory.cpp
            wire/layout.cpp wire/message.cpp wire/replies.cpp wire/requests.cpp)
target_include_directories(lustre_wire PUBLIC ${PROJECT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/lnet/include)
target_link_libraries(lustre_wire PUBLIC fmt::fmt PkgConfig::lustre_checksums)

add_library(lustre_client STATIC rpc/call.cpp rpc/callbacks.cpp rpc/connection.cpp rpc/exchange.cpp
            fs/block.cpp fs/file.cpp fs/filesystem.cpp fs/metadata.cpp fs/mgs.cpp fs/names.cpp
            fs/permission.cpp fs/snapshot.cpp)
target_link_libraries(lustre_client PUBLIC lustre_wire Threads::Threads)

add_executable(ulustre ulustre/command_line.cpp ulustre/copy.cpp ulustre/main.cpp ulustre/mount.cpp
               ulustre/output.cpp ulustre/show.cpp)
target_compile_definitions(ulustre PRIVATE ULNET_VERSION="${PROJECT_VERSION}")
target_link_libraries(ulustre PRIVATE lustre_client ulnet::ulnet_static PkgConfig::lustre_fuse)

install(TARGETS ulustre)
install(FILES ${PROJECT_SOURCE_DIR}/man/ulustre.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
