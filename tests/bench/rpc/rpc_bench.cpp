// RPC against raw PUTs between two processes on loopback TCP, each polling on a CPU of its own.
// Each round runs every case once, and a ratio is the median of those within the rounds.
// An argument is the value of the tunable bulk_slice.
#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include <ulnet/ulnet.hpp>

namespace {

using namespace ulnet;
using namespace std::chrono_literals;
using Tunables = decltype(InterfaceConfig::tunables);
using Clock = std::chrono::steady_clock;

constexpr std::uint32_t raw_portal = 8, rpc_portal = 9;
constexpr std::size_t bulk_window = 8;
constexpr int rounds = 41;
constexpr Duration sample_time = 50ms;

template <class T>
T must(Result<T> result) {
  if (!result) {
    fmt::print(stderr, "{}\n", result.error().message());
    std::quick_exit(1);
  }
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

Nid nid_of(unsigned side) { return {Net{NetType::tcp, 0}, 0x7f4e0001 + side}; }

struct Side {
  Side(unsigned side, const Tunables& tunables) {
    must(node->add_interface({.nid = nid_of(side), .tunables = tunables}));
    std::fill_n(memory.data(), memory.size(), std::byte{1});
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(side, &cpus);
    ::sched_setaffinity(0, sizeof cpus, &cpus);
  }
  Fragment slot(std::size_t index, std::size_t size) const {
    return memory.fragment(index * max_message_bytes, size);
  }

  std::unique_ptr<Node> node =
      must(Node::create({.drivers = {tcp_driver()}, .own_threads = false}));
  Worker& worker = node->worker();
  RegisteredMemory memory = must(node->allocate(bulk_window * max_message_bytes));
};

[[noreturn]] void serve(const Tunables& tunables) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  Side side{0, tunables};
  OnEvent ignore{[](const Event&) {}};
  const Fragment room = side.memory.fragment();
  must(side.worker.attach(
      {.portal = raw_portal},
      {.fragments = {&room, 1}, .accept_put = true, .remote_offset = true, .handler = &ignore}));
  const auto service =
      must(rpc::Service::create(*side.node, {.portal = rpc_portal}, [&](rpc::Request request) {
        const Fragment slot = side.slot(request.opcode(), max_message_bytes);
        if (request.bulk_source_bytes() != 0) (void)request.read_bulk(slot);
        if (request.bulk_sink_bytes() != 0) (void)request.write_bulk(slot);
        request.reply();
      }));
  for (;;) side.worker.progress();
}

struct Case {
  const char* name;
  enum Kind { put, null_call, server_reads, server_writes } kind;
  bool bulk = false;
  bool checksum = false;
  std::vector<double> per_second{};
};

// Keeps a window of operations in flight, each started by the end of the one before.
class Load final : EventHandler {
 public:
  explicit Load(const Tunables& tunables) : side(1, tunables) {}

  double per_second(const Case& chosen) {
    case_ = &chosen;
    ended_ = 0;
    stopping_ = false;
    const auto began = Clock::now();
    for (std::uint32_t slot = 0; slot < (chosen.bulk ? bulk_window : 1); ++slot) start(slot);
    while (in_flight_ != 0) {
      if (side.worker.progress()) stopping_ = Clock::now() - began > sample_time;
    }
    return static_cast<double>(ended_) /
           std::chrono::duration<double>{Clock::now() - began}.count();
  }

  Side side;

 private:
  void start(std::uint32_t slot) {
    ++in_flight_;
    const Fragment data = side.slot(slot, case_->bulk ? max_message_bytes : 0);
    if (case_->kind == Case::put) {
      must(side.worker.put({.target = {nid_of(0)},
                            .portal = raw_portal,
                            .fragments = {&data, 1},
                            .offset = static_cast<std::uint32_t>(slot * max_message_bytes),
                            .ack = true,
                            .handler = this,
                            .user_data = slot}));
      return;
    }
    client_
        ->call({.server = nid_of(0),
                .portal = rpc_portal,
                .opcode = slot,
                .bulk_source = case_->kind == Case::server_reads ? data : Fragment{},
                .bulk_sink = case_->kind == Case::server_writes ? data : Fragment{},
                .checksum = case_->checksum})
        .then([this, slot](const Result<rpc::Reply>& reply) { end(slot, reply.code()); });
  }
  void on_event(const Event& event) override {
    end(static_cast<std::uint32_t>(event.user_data), event.status);
  }
  void end(std::uint32_t slot, Errc status) {
    must(Result<void>{status});
    ++ended_;
    --in_flight_;
    if (!stopping_) start(slot);
  }

  std::unique_ptr<rpc::Client> client_ = must(rpc::Client::create(*side.node));
  const Case* case_ = nullptr;
  std::size_t in_flight_ = 0, ended_ = 0;
  bool stopping_ = false;
};

void print(const Case& each, const Case& raw) {
  std::vector<double> rates = each.per_second, ratios;
  for (std::size_t i = 0; i < rates.size(); ++i) {
    ratios.push_back(each.bulk ? rates[i] / raw.per_second[i] : raw.per_second[i] / rates[i]);
  }
  std::sort(rates.begin(), rates.end());
  std::sort(ratios.begin(), ratios.end());
  const double rate = rates[rounds / 2];
  fmt::print("{:<40} {:7.2f} {:<4}  {:.2f} of raw (quartiles {:.2f} to {:.2f})\n", each.name,
             each.bulk ? rate * max_message_bytes / 1e9 : 1e6 / rate, each.bulk ? "GB/s" : "µs",
             ratios[rounds / 2], ratios[rounds / 4], ratios[3 * rounds / 4]);
}

}  // namespace

int main(int argc, char** argv) {
  Tunables tunables{{"accept_port", "19878"}};
  if (argc > 1) tunables["bulk_slice"] = argv[1];
  if (::fork() == 0) serve(tunables);
  Load load{tunables};
  for (int tries = 0; !load.side.node->ping({nid_of(0)}) && tries < 100; ++tries) ::usleep(50'000);
  std::vector<Case> cases{{"empty PUT and its ACK", Case::put},
                          {"null call", Case::null_call},
                          {"1 MiB PUTs, 8 at once", Case::put, true},
                          {"calls whose server reads 1 MiB", Case::server_reads, true},
                          {"calls whose server writes 1 MiB", Case::server_writes, true},
                          {"the server reads, with checksums", Case::server_reads, true, true},
                          {"the server writes, with checksums", Case::server_writes, true, true}};
  for (const Case& each : cases) load.per_second(each);
  for (int round = 0; round < rounds; ++round) {
    for (Case& each : cases) each.per_second.push_back(load.per_second(each));
  }
  for (const Case& each : cases) print(each, cases[each.bulk ? 2 : 0]);
}
