// Nodes and their memory.
#include <ulnet/address.hpp>
#include <ulnet/control/control.hpp>
#include <ulnet/shm.hpp>
#include <ulnet/support/format.hpp>

#include "lnet/c/handles.hpp"

using namespace ulnet;
using namespace ulnet::c;

namespace {

static_assert(ULNET_LOG_ERROR == static_cast<int>(LogLevel::error) &&
              ULNET_WAIT_SLEEP == static_cast<int>(WaitMode::sleep));

int create_node(const ulnet_node_options& given, ulnet_node** out) {
  if (const int status = check_flags(given.flags, ULNET_NODE_NO_THREADS)) return status;
  if (given.wait > ULNET_WAIT_SLEEP) return report(Errc::invalid_argument, "no such wait mode");

  auto self = std::make_shared<ulnet_node>();
  if (given.log != nullptr) {
    self->log = [log = given.log, context = given.log_context](LogLevel level,
                                                               std::string_view text) {
      log(context, static_cast<int>(level), text.data(), text.size());
    };
  }
  self->own_threads = (given.flags & ULNET_NODE_NO_THREADS) == 0;
  NodeOptions options{.workers = std::max(given.workers, 1U),
                      .own_threads = self->own_threads,
                      .wait = static_cast<WaitMode>(given.wait),
                      .cpus = {given.cpus, given.cpus + given.cpu_count},
                      .log = self->log};
  for (const auto* name = given.driver_modules; name != nullptr && *name != nullptr; ++name) {
    const auto driver = load_driver(*name);
    if (!driver) return status_of(driver);
    options.drivers.push_back(*driver);
  }
  // Ours come last, since a node takes the first driver of each type.
  options.drivers.push_back(tcp_driver());
  options.drivers.push_back(shm_driver());
  if (const auto rdma = rdma_driver()) {
    options.drivers.push_back(*rdma);
  } else {
    self->without_rdma = rdma.error();
  }

  auto node = Node::create(std::move(options));
  if (!node) return status_of(node);
  self->node = std::move(*node);
  self->admin = std::make_unique<Admin>(*self->node);
  for (unsigned index = 0; index < self->node->worker_count(); ++index) {
    self->workers.push_back({self.get(), &self->node->worker(index)});
  }
  self->callers_reference = self;
  *out = self.get();
  return 0;
}

Result<void> add_listed_interface(ulnet_node& self, const char* text, const char* const* tunables) {
  const auto nid = Nid::parse(text);
  if (!nid) return nid.error();
  if (nid->net().type == NetType::o2ib && !control::Control::of(*self.node).driver(NetType::o2ib)) {
    return self.without_rdma;
  }
  InterfaceConfig config{.nid = *nid};
  for (; tunables != nullptr && *tunables != nullptr; ++tunables) {
    const char* equals = std::strchr(*tunables, '=');
    if (equals == nullptr) {
      return fail(Errc::invalid_argument, "the tunable '{}' is not name=value", *tunables);
    }
    config.tunables[{*tunables, equals}] = equals + 1;
  }
  return self.node->add_interface(config);
}

int hand_out(ulnet_node* node, Result<RegisteredMemory> memory, ulnet_memory** out) {
  if (memory) *out = new ulnet_memory{node->shared_from_this(), std::move(*memory)};
  return status_of(memory);
}

}  // namespace

int ulnet_node_create(const ulnet_node_options* options, ulnet_node** node) {
  ulnet_node_options given{};
  if (const int status = options == nullptr ? 0 : read_struct(options, given)) return status;
  return guarded({{"node", node}, {"cpus", given.cpus, given.cpu_count}},
                 [&] { return create_node(given, node); });
}

void ulnet_node_stop(ulnet_node* node) {
  if (node == nullptr) return;
  guarded([&] {
    node->node->stop();
    return 0;
  });
}

void ulnet_node_destroy(ulnet_node* node) {
  if (node == nullptr) return;
  ulnet_node_stop(node);
  node->admin.reset();
  const auto last_to_go = std::move(node->callers_reference);
}

int ulnet_node_add_interface(ulnet_node* node, const char* nid, const char* const* tunables) {
  return guarded({{"node", node}, {"nid", nid}},
                 [&] { return status_of(add_listed_interface(*node, nid, tunables)); });
}

int ulnet_node_remove_interface(ulnet_node* node, const char* nid) {
  return guarded({{"node", node}, {"nid", nid}}, [&] {
    const auto parsed = Nid::parse(nid);
    return parsed ? status_of(node->node->remove_interface(*parsed)) : status_of(parsed);
  });
}

int ulnet_node_reach(ulnet_node* node, const char* server, ulnet_nid* nid) {
  return guarded({{"node", node}, {"server", server}, {"nid", nid}}, [&] {
    const auto reached = reach(*node->node, server);
    if (reached.code() == Errc::not_supported && node->without_rdma.code != Errc::ok &&
        std::strstr(server, "@o2ib") != nullptr) {
      return status_of(Result<void>{node->without_rdma});
    }
    if (reached) *nid = to_c(*reached);
    return status_of(reached);
  });
}

int ulnet_node_primary_nid(ulnet_node* node, const ulnet_nid* peer, ulnet_nid* primary) {
  return guarded({{"node", node}, {"peer", peer}, {"primary", primary}}, [&] {
    const auto nid = from_c(*peer);
    if (nid) *primary = to_c(node->node->primary_nid(*nid));
    return status_of(nid);
  });
}

int ulnet_node_distance(ulnet_node* node, const ulnet_nid* peer) {
  return guarded({{"node", node}, {"peer", peer}}, [&] {
    const auto nid = from_c(*peer);
    if (!nid) return status_of(nid);
    const auto distance = node->node->distance(*nid);
    return distance ? static_cast<int>(*distance) : status_of(distance);
  });
}

int ulnet_node_nid(ulnet_node* node, size_t index, ulnet_nid* nid) {
  return guarded({{"node", node}, {"nid", nid}}, [&] {
    const auto nids = node->node->nids();
    if (index >= nids.size()) return report(Errc::not_found, "the node has no such interface");
    *nid = to_c(nids[index]);
    return 0;
  });
}

int ulnet_node_set_lazy(ulnet_node* node, uint32_t portal, int lazy) {
  return guarded({{"node", node}},
                 [&] { return status_of(node->node->set_lazy(portal, lazy != 0)); });
}

int ulnet_node_ping(ulnet_node* node, const ulnet_process* target, int64_t timeout_ns) {
  return guarded({{"node", node}, {"target", target}}, [&] {
    const auto id = from_c(*target);
    if (!id) return status_of(id);
    PingOptions options;
    if (timeout_ns != 0) options.timeout = Duration{timeout_ns};
    return status_of(node->node->ping(*id, options));
  });
}

int ulnet_node_counter(ulnet_node* node, const char* name, uint64_t* value) {
  return guarded({{"node", node}, {"name", name}, {"value", value}},
                 [&] { return read_counter(node->node->statistics().counters, name, value); });
}

ulnet_worker* ulnet_node_worker(ulnet_node* node, unsigned index) {
  return node != nullptr && index < node->workers.size() ? &node->workers[index] : nullptr;
}

int ulnet_memory_allocate(ulnet_node* node, size_t size_bytes, ulnet_memory** memory) {
  return guarded({{"node", node}, {"memory", memory}},
                 [&] { return hand_out(node, node->node->allocate(size_bytes), memory); });
}

int ulnet_memory_register(ulnet_node* node, void* data, size_t size_bytes, ulnet_memory** memory) {
  return guarded({{"node", node}, {"data", data}, {"memory", memory}}, [&] {
    return hand_out(node, node->node->register_memory(data, size_bytes), memory);
  });
}

int ulnet_memory_register_dmabuf(ulnet_node* node, int fd, uint64_t offset, size_t size_bytes,
                                 ulnet_memory** memory) {
  return guarded({{"node", node}, {"memory", memory}}, [&] {
    return hand_out(node, node->node->register_dmabuf(fd, offset, size_bytes), memory);
  });
}

void* ulnet_memory_data(const ulnet_memory* memory) {
  return memory == nullptr ? nullptr : memory->memory.data();
}

void ulnet_memory_destroy(ulnet_memory* memory) { delete memory; }
