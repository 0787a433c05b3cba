# ulnet_install_manual(PACKAGE COMPONENT): the layout is the source tree's, so that the links work.
function(ulnet_install_manual package component)
  set(place DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/${package} COMPONENT ${component})
  install(FILES README.md CHANGELOG.md LICENSE ${place})
  install(DIRECTORY docs examples ${place})
endfunction()
