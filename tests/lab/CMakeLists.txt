foreach(part usage guest network)
  add_test(NAME lab-${part} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/lab_test.sh ${part})
  set_tests_properties(lab-${part} PROPERTIES LABELS lab TIMEOUT 900)
endforeach()
