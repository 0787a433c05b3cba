#include "lnet/node/loopback.hpp"

#include <bit>

#include <ulnet/support/counter.hpp>
#include <ulnet/support/queue.hpp>

namespace ulnet::core {
namespace {

// A send is its own transport: it completes once its payload has been copied, or dropped.
class LoopbackEndpoint final : public lnd::Endpoint {
 public:
  LoopbackEndpoint(lnd::Host& host, Counter& copied) : host_(host), copied_(copied) {}

  void send(lnd::Send& send) override { queued_.push_back(send); }

  void flush(TimePoint /*now*/) override {
    while (lnd::Send* send = queued_.pop_front()) {
      const lnd::Verdict verdict = host_.arrived(send->header, send->header.source);
      if (verdict.kind == lnd::Verdict::hold) {
        send->scratch[0] = std::bit_cast<std::uintptr_t>(verdict.receive);
        verdict.receive->scratch[0] = std::bit_cast<std::uintptr_t>(send);
        held_.push_back(*send);
      } else if (verdict.kind == lnd::Verdict::place) {
        place(*send, *verdict.receive);
      } else {
        host_.sent(*send, {});
      }
    }
  }

  void resume(lnd::Receive& receive) override {
    auto& send = *std::bit_cast<lnd::Send*>(std::uintptr_t{receive.scratch[0]});
    held_.remove(send);
    place(send, receive);
  }

  void abort(lnd::Send& send, bool /*expired*/) override { give_up(send, Errc::cancelled); }

  void close() override {
    while (!queued_.empty()) give_up(*queued_.front(), Errc::network_down);
    while (!held_.empty()) give_up(*held_.front(), Errc::network_down);
  }

  bool poll(TimePoint /*now*/) override { return false; }
  void probe(const ProcessId& /*peer*/) override {}
  void disconnect(const ProcessId& /*peer*/) override {}
  lnd::Wait prepare_wait(TimePoint /*now*/) override { return {.busy = !queued_.empty()}; }
  int wait_fd() const override { return -1; }

 private:
  void place(lnd::Send& send, lnd::Receive& receive) {
    if (send.header.payload_bytes != 0) {
      receive.payload.copy_from(send.payload);
      copied_ += receive.payload.size();
    }
    host_.sent(send, {});
    host_.received(receive, Errc::ok);
  }

  void give_up(lnd::Send& send, Errc status) {
    if (!queued_.remove(send)) {
      held_.remove(send);
      host_.received(*std::bit_cast<lnd::Receive*>(std::uintptr_t{send.scratch[0]}), status);
    }
    host_.sent(send, {status, lnd::Health::local_aborted, true});
  }

  lnd::Host& host_;
  Counter& copied_;
  Queue<lnd::Send> queued_, held_;
};

class LoopbackInterface final : public lnd::Interface {
 public:
  explicit LoopbackInterface(unsigned workers) : copied_(workers) {}

  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned worker, lnd::Host& host) override {
    return std::make_unique<LoopbackEndpoint>(host, copied_[worker].bytes);
  }

  void report(InterfaceStatistics& statistics) const override {
    for (const auto& each : copied_)
      statistics.counters["payload_bytes_copied"] += each.bytes.get();
  }

 private:
  struct alignas(64) Copied {
    Counter bytes;
  };
  std::vector<Copied> copied_;
};

class LoopbackDriver final : public lnd::Driver {
 public:
  NetType net_type() const override { return NetType::lo; }

  std::span<const lnd::Tunable> tunables() const override {
    static constexpr lnd::Tunable no_credits[] = {
        {"peer_timeout", "0"}, {"peer_credits", "0"}, {"credits", "0"}};
    return no_credits;
  }

  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup& setup) override {
    return std::make_unique<LoopbackInterface>(setup.host.worker_count());
  }
};

}  // namespace

std::shared_ptr<lnd::Driver> loopback_driver() { return std::make_shared<LoopbackDriver>(); }

}  // namespace ulnet::core
