pkg_check_modules(liburing REQUIRED IMPORTED_TARGET GLOBAL liburing>=2.3)
find_package(OpenSSL 3.0 REQUIRED GLOBAL)

file(GLOB sources CONFIGURE_DEPENDS *.cpp protocol/*.cpp endpoint/*.cpp system/*.cpp tls/*.cpp)
add_library(ulnet_tcp STATIC ${sources})
target_link_libraries(ulnet_tcp PUBLIC ulnet_core ulnet_config
                      PRIVATE PkgConfig::liburing OpenSSL::SSL)
# Asio stays apart, so that a change to the data path does not compile it again.
set_source_files_properties(system/control_thread.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

target_link_libraries(ulnet INTERFACE ulnet_tcp)
