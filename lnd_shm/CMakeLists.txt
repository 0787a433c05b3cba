file(GLOB sources CONFIGURE_DEPENDS *.cpp link/*.cpp system/*.cpp)
add_library(ulnet_shm STATIC ${sources})
target_link_libraries(ulnet_shm PUBLIC ulnet_core ulnet_config)

target_link_libraries(ulnet INTERFACE ulnet_shm)
