pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ulnet_rpc STATIC ${sources})
set_target_properties(ulnet_rpc PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(ulnet_rpc PUBLIC ulnet_core PRIVATE PkgConfig::isal)
target_link_libraries(ulnet INTERFACE ulnet_rpc)
