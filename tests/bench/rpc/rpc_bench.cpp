// ulnet's entrant in the RPC benchmark; see ./run. Two processes on one host, each polling.
//   rpc_bench tcp|shm [TUNABLE=VALUE...]   prints the rate of each case
//   rpc_bench count [no-histograms]        makes null calls in one thread, for callgrind
#include <ulnet/shm.hpp>
#include <ulnet/ulnet.hpp>

#include "cases.hpp"

namespace rpc_bench {
namespace {

using namespace ulnet;
using Tunables = decltype(InterfaceConfig::tunables);

constexpr std::uint32_t raw_portal = 8, rpc_portal = 9;

template <class T>
T must(Result<T> result) {
  if (!result) {
    std::fprintf(stderr, "rpc_bench: %s\n", result.error().message().c_str());
    std::quick_exit(1);
  }
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

NetType net_type = NetType::tcp;

Nid nid_of(unsigned side) { return {Net{net_type, 0}, 0x7f4e0001 + side}; }

struct Side {
  Side(unsigned side, const Tunables& tunables) {
    must(node->add_interface({.nid = nid_of(side), .tunables = tunables}));
    std::fill_n(memory.data(), memory.size(), std::byte{1});
  }
  Fragment slot(std::size_t index) const { return memory.fragment(index * bulk_bytes, bulk_bytes); }

  std::unique_ptr<Node> node =
      must(Node::create({.drivers = {tcp_driver(), shm_driver()}, .own_threads = false}));
  Worker& worker = node->worker();
  RegisteredMemory memory = must(node->allocate(bulk_window * bulk_bytes));
};

void serve(const Tunables& tunables) {
  Side side{0, tunables};
  OnEvent ignore{[](const Event&) {}};
  const Fragment room = side.memory.fragment();
  must(side.worker.attach(
      {.portal = raw_portal},
      {.fragments = {&room, 1}, .accept_put = true, .remote_offset = true, .handler = &ignore}));
  const auto service =
      must(rpc::Service::create(*side.node, {.portal = rpc_portal}, [&](rpc::Request request) {
        if (request.bulk_source_bytes() != 0) (void)request.read_bulk(side.slot(request.opcode()));
        if (request.bulk_sink_bytes() != 0) (void)request.write_bulk(side.slot(request.opcode()));
        request.reply();
      }));
  for (;;) side.worker.progress();
}

class UlnetLoad final : public Load, EventHandler {
 public:
  explicit UlnetLoad(const Tunables& tunables) : side_(1, tunables) {
    must(client_->call({.server = nid_of(0), .portal = rpc_portal, .wait_for_server = true}).get());
  }

 private:
  void start(const Case& chosen, unsigned slot) override {
    const bool has_bulk = chosen.kind != Case::null_call && chosen.kind != Case::empty_put;
    const Fragment data = has_bulk ? side_.slot(slot) : Fragment{};
    if (chosen.kind == Case::empty_put || chosen.kind == Case::bulk_put) {
      must(side_.worker.put({.target = {nid_of(0)},
                             .portal = raw_portal,
                             .fragments = {&data, 1},
                             .offset = static_cast<std::uint32_t>(slot * bulk_bytes),
                             .ack = true,
                             .handler = this,
                             .user_data = slot}));
      return;
    }
    client_
        ->call({.server = nid_of(0),
                .portal = rpc_portal,
                .opcode = has_bulk ? slot : 0,
                .bulk_source = chosen.kind == Case::server_reads ? data : Fragment{},
                .bulk_sink = chosen.kind == Case::server_writes ? data : Fragment{},
                .checksum = chosen.checksum})
        .then([this, slot](const Result<rpc::Reply>& reply) { check_and_end(slot, reply.code()); });
  }
  bool progress() override { return side_.worker.progress(); }
  void on_event(const Event& event) override {
    check_and_end(static_cast<unsigned>(event.user_data), event.status);
  }
  void check_and_end(unsigned slot, Errc status) {
    if (status != Errc::ok) must(Result<void>{status});
    ended(slot);
  }

  Side side_;
  std::unique_ptr<rpc::Client> client_ = must(rpc::Client::create(*side_.node));
};

// On loopback a message has arrived when its send returns, so no turn here polls in vain.
void make_null_calls(Side& server, Side& caller, rpc::Client& client, unsigned count) {
  for (unsigned ended = 0, call = 0; call < count; ++call) {
    client.call({.server = nid_of(0), .portal = rpc_portal})
        .then([&](const Result<rpc::Reply>& reply) {
          if (!reply) must(reply);
          ++ended;
        });
    caller.worker.flush();
    while (ended == call) {
      server.worker.progress();
      caller.worker.progress();
    }
  }
}

// ./run has callgrind count this function, and divides by the same number.
[[gnu::noinline]] void counted_calls(Side& server, Side& caller, rpc::Client& client) {
  make_null_calls(server, caller, client, 2000);
}

void count(const Tunables& tunables, bool histograms) {
  Side server{0, tunables}, caller{1, tunables};
  const auto service = must(rpc::Service::create(
      *server.node, {.portal = rpc_portal, .monitor = {.histograms = histograms}},
      [](rpc::Request request) { request.reply(); }));
  const auto client =
      must(rpc::Client::create(*caller.node, {.monitor = {.histograms = histograms}}));
  make_null_calls(server, caller, *client, 200);
  counted_calls(server, caller, *client);
}

}  // namespace
}  // namespace rpc_bench

int main(int argc, char** argv) {
  using namespace rpc_bench;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  Tunables tunables{{"accept_port", "19878"}, {"shared_memory", "0"}};
  if (argc > 1 && arguments[0] == "count") {
    count(tunables, argc == 2);
    return 0;
  }
  if (argc < 2 || (arguments[0] != "tcp" && arguments[0] != "shm")) return 2;
  if (arguments[0] == "shm") {
    net_type = NetType::shm;
    tunables.clear();
  }
  for (const std::string& argument : std::span{arguments}.subspan(1)) {
    const std::size_t equals = argument.find('=');
    tunables[argument.substr(0, equals)] = argument.substr(equals + 1);
  }
  std::vector<Case> cases = common_cases;
  cases.insert(cases.end(), {{"raw-empty", Case::empty_put, 1},
                             {"raw-bulk", Case::bulk_put, bulk_window},
                             {"reads-checksum", Case::server_reads, bulk_window, true},
                             {"writes-checksum", Case::server_writes, bulk_window, true}});
  run_pair([&] { serve(tunables); }, [&] { UlnetLoad{tunables}.report(cases); });
}
