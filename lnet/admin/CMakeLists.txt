file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ulnet_admin STATIC ${sources})
target_link_libraries(ulnet_admin PUBLIC ulnet_config ulnet_rpc Boost::json)
target_link_libraries(ulnet INTERFACE ulnet_admin)
