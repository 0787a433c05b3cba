ulnet_test(config_test SOURCES config_test.cpp admin_socket_test.cpp LIBRARIES ulnet)
