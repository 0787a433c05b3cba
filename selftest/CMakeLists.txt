find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS json)

# What a node needs to take part in a selftest.
file(GLOB sources CONFIGURE_DEPENDS service.cpp wire/*.cpp rpc/*.cpp measure/*.cpp load/*.cpp
     node/*.cpp)
add_library(ulnet_selftest STATIC ${sources})
target_link_libraries(ulnet_selftest PUBLIC ulnet_core Boost::json)
