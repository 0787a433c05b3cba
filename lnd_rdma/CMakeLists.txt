# The codec, the handshake and the credit rules: no I/O, and no rdma-core.
add_library(ulnet_rdma_wire STATIC wire/codec.cpp wire/common.cpp wire/handshake.cpp)
target_link_libraries(ulnet_rdma_wire PUBLIC ulnet_core)

pkg_check_modules(RDMA_CORE REQUIRED IMPORTED_TARGET libibverbs librdmacm libmlx5)

# Not linked to rdma-core, so that tests can put a double in its place.
file(GLOB sources CONFIGURE_DEPENDS connect/*.cpp data/*.cpp verbs/*.cpp)
add_library(ulnet_rdma_objects OBJECT driver.cpp settings.cpp shared.cpp ${sources})
target_include_directories(ulnet_rdma_objects PUBLIC ${RDMA_CORE_INCLUDE_DIRS})
target_link_libraries(ulnet_rdma_objects PUBLIC ulnet_rdma_wire ulnet_config)

add_library(ulnet_o2ib MODULE module.cpp)
target_link_libraries(ulnet_o2ib PRIVATE ulnet_rdma_objects PkgConfig::RDMA_CORE)
target_link_options(ulnet_o2ib PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(ulnet_o2ib PROPERTIES PREFIX "" OUTPUT_NAME o2ib
                      LIBRARY_OUTPUT_DIRECTORY ${ULNET_MODULE_DIR})
install(TARGETS ulnet_o2ib DESTINATION ${CMAKE_INSTALL_LIBDIR}/ulnet COMPONENT rdma)
add_dependencies(ulnet_installed ulnet_o2ib)
