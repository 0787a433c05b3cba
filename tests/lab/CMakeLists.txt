# The parts `timeout` and `network` boot three more guests: run them by hand after changing the lab.
foreach(part usage guest)
  add_test(NAME lab-${part} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/lab_test.sh ${part})
  set_tests_properties(lab-${part} PROPERTIES LABELS lab TIMEOUT 180)
endforeach()
