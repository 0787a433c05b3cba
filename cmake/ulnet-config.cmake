# Gives ulnet::ulnet (shared), ulnet::ulnet_static, and the folder for driver modules.
include(${CMAKE_CURRENT_LIST_DIR}/ulnet-targets.cmake)
get_filename_component(ulnet_MODULE_DIR ${CMAKE_CURRENT_LIST_DIR}/../../ulnet ABSOLUTE)
