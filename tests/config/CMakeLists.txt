ulnet_test(config_test SOURCES config_test.cpp reload_test.cpp admin_socket_test.cpp pages_test.cpp
           LIBRARIES ulnet)
target_link_options(config_test PRIVATE LINKER:--wrap=mmap)
ulnet_time_limit(60 config_test)
