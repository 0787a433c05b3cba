ulnet_test(rpc_test SOURCES call_test.cpp bulk_test.cpp deadline_test.cpp delivery_test.cpp
           router_test.cpp presence_test.cpp serving_test.cpp monitor_test.cpp
           process_test.cpp stop_test.cpp threads_test.cpp asio_test.cpp
           LIBRARIES simulator ulnet_rpc ulnet_tcp LABELS conformance)
set_target_properties(rpc_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
ulnet_time_limit(60 rpc_test)
add_dependencies(conformance rpc_test)
# clang 14 cannot emit a coroutine with UBSan's check of function types.
target_compile_options(rpc_test PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
