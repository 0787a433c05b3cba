ulnet_test(core_test SOURCES nid_test.cpp numa_test.cpp wire_test.cpp portals_test.cpp node_test.cpp
           discovery_test.cpp health_test.cpp routing_test.cpp distrust_test.cpp identity_test.cpp
           copies_test.cpp far_side_test.cpp load_test.cpp straight_test.cpp introduction_test.cpp
           link_load_test.cpp probe_test.cpp
           LIBRARIES simulator ulnet_rpc)
set_target_properties(core_test PROPERTIES UNITY_BUILD ON)
