pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ulnet_config STATIC ${sources})
target_link_libraries(ulnet_config PUBLIC ulnet_core PRIVATE PkgConfig::yaml)
target_link_libraries(ulnet INTERFACE ulnet_config)
