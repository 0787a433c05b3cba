// What C's opaque handles point to.
#pragma once

#include <atomic>
#include <forward_list>
#include <mutex>

#include <ulnet/admin.hpp>
#include <ulnet/node.hpp>

#include "lnet/c/boundary.hpp"
#include "lnet/c/request_handles.hpp"

namespace ulnet::c {

// One handler for each callback function that a node has seen; the context travels as user data.
// So an operation allocates nothing. Any thread.
class EventCallbacks {
 public:
  EventHandler* handler_for(ulnet_event_fn function);

 private:
  struct Callback final : EventHandler {
    Callback(ulnet_event_fn to_call, Callback* before) : function(to_call), earlier(before) {}
    void on_event(const Event& event) override;

    ulnet_event_fn function;
    Callback* earlier;
  };

  Callback* find(ulnet_event_fn function) const;

  std::atomic<Callback*> latest_{nullptr};
  std::mutex adding_;
  std::forward_list<Callback> callbacks_;
};

// For a call that waits for a worker or drives one, which inside a callback would never end.
inline int check_outside_callback(Node& node) {
  if (!node.is_in_handler()) return 0;
  return report(Errc::busy, "a callback can neither block nor drive a worker");
}

}  // namespace ulnet::c

struct ulnet_worker {
  ulnet_node* node;
  ulnet::Worker* worker;
};

// The other handles share it, so that they may be destroyed after it.
struct ulnet_node : std::enable_shared_from_this<ulnet_node> {
  std::shared_ptr<ulnet_node> callers_reference;  // Until ulnet_node_destroy().
  std::function<void(ulnet::LogLevel, std::string_view)> log;
  ulnet::Error without_rdma;  // Why the driver did not load, if it did not.
  bool own_threads = true;
  std::vector<ulnet_worker> workers;
  // Destroyed bottom up.
  ulnet::c::EventCallbacks callbacks;
  ulnet::c::RequestHandles requests;
  std::unique_ptr<ulnet::Node> node;
  std::unique_ptr<ulnet::Admin> admin;
};

struct ulnet_memory {
  std::shared_ptr<ulnet_node> node;
  ulnet::RegisteredMemory memory;
};
