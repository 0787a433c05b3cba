# Debian packages, one for each install component. scripts/package makes them.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The ulnet project" CACHE STRING "The packages' Maintainer field")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

function(ulnet_package component name section description)
  string(TOUPPER ${component} key)
  set(CPACK_COMPONENTS_ALL ${CPACK_COMPONENTS_ALL} ${component} PARENT_SCOPE)
  set(CPACK_DEBIAN_${key}_PACKAGE_NAME ${name} PARENT_SCOPE)
  set(CPACK_DEBIAN_${key}_PACKAGE_SECTION ${section} PARENT_SCOPE)
  set(CPACK_DEBIAN_${key}_DESCRIPTION ${description} PARENT_SCOPE)
  install(FILES LICENSE RENAME copyright DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/${name}
          COMPONENT ${component} ${ARGN})
endfunction()

set(library_package libulnet${PROJECT_VERSION_MAJOR})
set(same "(= ${PROJECT_VERSION})")

ulnet_package(library ${library_package} libs "The shared library, with the drivers for TCP and shared memory.")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SUGGESTS "ulnet-rdma, ulnet-ofi")

ulnet_package(dev libulnet-dev libdevel
              "Headers for C and C++, the static library, and the conformance suite for drivers.")
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS "${library_package} ${same}")
set(CPACK_DEBIAN_DEV_PACKAGE_SUGGESTS
    "libboost-json${Boost_VERSION_MAJOR}.${Boost_VERSION_MINOR}-dev, libfmt-dev, libisal-dev, libssl-dev, liburing-dev, libyaml-dev")
ulnet_install_manual(libulnet-dev dev)

# A module serves one release, whichever of the two loads it.
set(other_releases "")
foreach(user ${library_package} ulnet)
  list(APPEND other_releases "${user} (<< ${PROJECT_VERSION})" "${user} (>> ${PROJECT_VERSION})")
endforeach()
list(JOIN other_releases ", " other_releases)

if(ULNET_BUILD_RDMA)
  ulnet_package(rdma ulnet-rdma libs "The driver for o2ib nets: InfiniBand and RoCE.")
  set(CPACK_DEBIAN_RDMA_PACKAGE_BREAKS ${other_releases})
endif()

if(ULNET_BUILD_OFI)
  ulnet_package(ofi ulnet-ofi libs "The driver for ofi nets, over libfabric.")
  set(CPACK_DEBIAN_OFI_PACKAGE_BREAKS ${other_releases})
  set(CPACK_DEBIAN_OFI_PACKAGE_DEPENDS "${library_package} ${same}")
  # dpkg-shlibdeps must find libulnet.so, which is in another package.
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
endif()

if(ULNET_BUILD_PROGRAMS)
  ulnet_package(programs ulnet net "The programs lnetd, ulnetctl, lnet-selftest and ulustre.")
  ulnet_install_manual(ulnet programs)
  set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SUGGESTS "ulnet-rdma, ulnet-ofi, fuse3")
  set(CPACK_DEBIAN_PROGRAMS_PACKAGE_CONTROL_EXTRA
      ${PROJECT_SOURCE_DIR}/utils/packaging/debian/postinst
      ${PROJECT_SOURCE_DIR}/utils/packaging/debian/prerm)

  ulnet_package(names ulnet-lustre-names net
                "lnetctl, lctl and lst as links to ulnet's programs, for hosts without Lustre."
                EXCLUDE_FROM_ALL)
  set(CPACK_DEBIAN_NAMES_PACKAGE_DEPENDS "ulnet ${same}")
  set(CPACK_DEBIAN_NAMES_PACKAGE_CONFLICTS "lustre-client-utils, lustre-server-utils, lustre-utils")
  set(CPACK_DEBIAN_NAMES_PACKAGE_SHLIBDEPS OFF)
endif()

include(CPack)
