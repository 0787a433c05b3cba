foreach(way debian git)
  add_test(NAME package_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${way}.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(package_${way} PROPERTIES LABELS package SKIP_RETURN_CODE 77 TIMEOUT 600)
endforeach()
# The longest test starts first.
set_tests_properties(package_git PROPERTIES COST 1000)
