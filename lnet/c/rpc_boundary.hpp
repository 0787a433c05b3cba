// What the RPC calls of C have in common: their handles, and calls and records in both languages.
#pragma once

#include <ulnet/rpc.hpp>

#include "lnet/c/handles.hpp"

struct ulnet_client {
  std::shared_ptr<ulnet_node> node;
  std::unique_ptr<ulnet::rpc::Client> client;
};

struct ulnet_session {
  std::shared_ptr<ulnet_node> node;
  ulnet::rpc::Session session;
};

namespace ulnet::c {

inline std::span<const Fragment> listed(const ulnet_bytes& bytes) {
  return as_fragments(bytes.fragments, bytes.count);
}

inline Required list_of(const char* name, const ulnet_bytes& bytes) {
  return {name, bytes.fragments, bytes.count};
}

// rpc_client.cpp
int read_call(const ulnet_call* call, rpc::Call& out);
void call_back(Pending<rpc::Reply> pending, ulnet_reply_fn done, void* context);

inline void call_back(Pending<> pending, ulnet_done_fn done, void* context) {
  pending.then(
      [done, context](const Result<void>& result) { done(context, to_status(result.code())); });
}

// rpc_monitor.cpp
rpc::MonitorOptions monitor_options(std::uint32_t flags, std::int64_t slow_call_ns,
                                    ulnet_record_fn trace, void* context);

}  // namespace ulnet::c
