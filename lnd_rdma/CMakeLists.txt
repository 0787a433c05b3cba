# The codec, the handshake and the credit rules: no I/O, and no rdma-core.
add_library(ulnet_rdma_wire STATIC wire/codec.cpp wire/common.cpp wire/compact.cpp
                                   wire/handshake.cpp)
target_link_libraries(ulnet_rdma_wire PUBLIC ulnet_core)
