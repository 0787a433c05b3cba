# A module like any that is built elsewhere: it sees the installed headers and libulnet.so alone.
pkg_check_modules(libfabric REQUIRED IMPORTED_TARGET libfabric>=1.17)

file(GLOB sources CONFIGURE_DEPENDS *.cpp control/*.cpp data/*.cpp fabric/*.cpp)
add_library(ulnet_ofi MODULE ${sources})
target_include_directories(ulnet_ofi PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(ulnet_ofi PRIVATE ulnet::ulnet PkgConfig::libfabric fmt::fmt Boost::headers
                                        Threads::Threads)
set_target_properties(ulnet_ofi PROPERTIES PREFIX "" OUTPUT_NAME ofi INSTALL_RPATH "$ORIGIN/.."
                      LIBRARY_OUTPUT_DIRECTORY ${ULNET_MODULE_DIR})
install(TARGETS ulnet_ofi DESTINATION ${CMAKE_INSTALL_LIBDIR}/ulnet COMPONENT ofi)
add_dependencies(ulnet_installed ulnet_ofi)
