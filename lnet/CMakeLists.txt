file(GLOB sources CONFIGURE_DEPENDS base/*.cpp wire/*.cpp lnd/*.cpp memory/*.cpp loop/*.cpp
     peer/*.cpp match/*.cpp discovery/*.cpp path/*.cpp link/*.cpp initiator/*.cpp target/*.cpp
     router/*.cpp worker/*.cpp node/*.cpp)
add_library(ulnet_core STATIC ${sources})
# Its files share most of their headers: as one unit they build in a tenth of the time, and inline
# across the hot path.
set_target_properties(ulnet_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(ulnet_core PUBLIC include ${PROJECT_SOURCE_DIR})
target_link_libraries(ulnet_core PUBLIC fmt::fmt Boost::headers Threads::Threads ${CMAKE_DL_LIBS})

# Where modules are sought: from the library, from a program in a build or an installation, and
# for a program elsewhere that links the static library.
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
string(JOIN : module_path ulnet ../lib/ulnet ${bin_to_lib}/ulnet ${CMAKE_INSTALL_FULL_LIBDIR}/ulnet
       /usr/${CMAKE_INSTALL_LIBDIR}/ulnet)
set_source_files_properties(lnd/module.cpp PROPERTIES
                            COMPILE_DEFINITIONS ULNET_MODULE_PATH="${module_path}")
