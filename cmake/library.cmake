# libulnet.so and libulnet.a, both from the objects of the parts that the target `ulnet` links.
get_target_property(parts ulnet INTERFACE_LINK_LIBRARIES)
list(FILTER parts INCLUDE REGEX "^ulnet_")
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)

add_library(ulnet_shared SHARED ${objects})
add_library(ulnet_static STATIC ${objects})
add_library(ulnet::ulnet ALIAS ulnet_shared)
add_library(ulnet::ulnet_static ALIAS ulnet_static)

foreach(library ulnet_shared ulnet_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME ulnet LINKER_LANGUAGE CXX)
  target_include_directories(${library} INTERFACE
                             $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/lnet/include>)
  # CMake would refuse the feature in a project that has only C.
  target_compile_features(${library} INTERFACE $<$<CXX_COMPILER_ID:GNU,Clang>:cxx_std_20>)
  target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:ulnet>)
endforeach()

set(version_script ${PROJECT_BINARY_DIR}/libulnet.map)
configure_file(cmake/libulnet.map.in ${version_script} @ONLY)
target_link_options(ulnet_shared PRIVATE LINKER:--version-script=${version_script}
                    LINKER:--as-needed)
set_target_properties(ulnet_shared PROPERTIES EXPORT_NAME ulnet VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${version_script})

# What an installed libulnet.a needs. By name, so that users of libulnet.so need none of them.
set(static_needs boost_json fmt yaml)
foreach(optional isal liburing openssl)
  string(TOUPPER ${optional} key)
  if(ULNET_HAS_${key})
    list(APPEND static_needs ${${optional}_LIBRARIES})
  endif()
endforeach()
list(APPEND static_needs stdc++ m dl pthread)
target_link_libraries(ulnet_static INTERFACE "$<INSTALL_INTERFACE:${static_needs}>")
# For a project that fetches ulnet and has only C.
target_link_libraries(ulnet_static INTERFACE "$<BUILD_INTERFACE:$<$<LINK_LANGUAGE:C>:stdc++;m>>")

set(installed ulnet_shared)
if(NOT ULNET_PORTABLE)  # There libulnet.a would need a compiler and libraries that the host lacks.
  list(APPEND installed ulnet_static)
endif()
install(TARGETS ${installed} EXPORT ulnet
        LIBRARY COMPONENT library NAMELINK_COMPONENT dev
        ARCHIVE COMPONENT dev
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY lnet/include/ulnet TYPE INCLUDE COMPONENT dev)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(ulnet-config-version.cmake COMPATIBILITY SameMajorVersion)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ulnet)
install(EXPORT ulnet NAMESPACE ulnet:: FILE ulnet-targets.cmake DESTINATION ${package_dir}
        COMPONENT dev)
install(FILES cmake/ulnet-config.cmake ${PROJECT_BINARY_DIR}/ulnet-config-version.cmake
        DESTINATION ${package_dir} COMPONENT dev)

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN static_needs " -l" static_flags)
configure_file(cmake/ulnet.pc.in ulnet.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ulnet.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT dev)
