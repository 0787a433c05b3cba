ulnet_test(shm_test SOURCES driver_test.cpp bad_peer_test.cpp LIBRARIES ulnet_shm LABELS shm)

ulnet_conformance(conformance_shm SOURCES conformance.cpp LIBRARIES ulnet_tcp LABELS shm)
add_test(NAME conformance_shm_contained COMMAND conformance_shm)
set_tests_properties(conformance_shm_contained
                     PROPERTIES LABELS "conformance;shm" ENVIRONMENT ULNET_TEST_CONTAINED=1)
ulnet_time_limit(60 conformance_shm_contained)
