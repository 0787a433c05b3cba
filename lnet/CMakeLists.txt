file(GLOB sources CONFIGURE_DEPENDS base/*.cpp wire/*.cpp lnd/*.cpp memory/*.cpp match/*.cpp
     peer/*.cpp route/*.cpp worker/*.cpp node/*.cpp control/*.cpp)
add_library(ulnet_core STATIC ${sources})
target_include_directories(ulnet_core PUBLIC include ${PROJECT_SOURCE_DIR})
target_link_libraries(ulnet_core PUBLIC fmt::fmt Boost::headers Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(lnd/module.cpp PROPERTIES
                            COMPILE_DEFINITIONS ULNET_MODULE_DIR="${ULNET_MODULE_DIR}")
