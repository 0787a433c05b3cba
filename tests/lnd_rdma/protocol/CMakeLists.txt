ulnet_test(rdma_protocol_test SOURCES codec_test.cpp credits_test.cpp handshake_test.cpp
           LIBRARIES ulnet_rdma_wire)
