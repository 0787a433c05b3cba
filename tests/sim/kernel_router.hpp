// A model of a kernel LNet router, on any fabric's drivers. It answers pings and pushes, and
// forwards to the NID that a message names. It holds no sender back, tells nobody what it drops,
// and sends a message again when it cannot know whether the first copy arrived.
#pragma once

#include <deque>
#include <unordered_map>

#include <ulnet/lnd/driver.hpp>

#include "tests/sim/fabric.hpp"

namespace ulnet::sim {

class KernelRouter {
 public:
  // One NID on each net.
  KernelRouter(World& world, Fabric& fabric, std::vector<Nid> nids);
  KernelRouter(const KernelRouter&) = delete;
  ~KernelRouter() { stop(); }

  void stop();

  const std::vector<Nid> nids;
  // Of the messages that did arrive, one in so many is taken for failed. 0 is none.
  std::uint64_t duplicates_one_in = 0;
  bool drops_everything = false;  // It still answers for itself.
  std::uint64_t duplicates = 0;

 private:
  struct Port;

  struct Parcel final : lnd::Send, lnd::Receive {
    std::vector<std::byte> bytes;
    Fragment fragment{};
    Port* arrival = nullptr;
    bool is_direct_get = false, is_forwarded = false;
    unsigned resends = 0;

    lnd::Payload view(std::size_t size) {
      fragment = {bytes.data(), bytes.size()};
      return size == 0 ? lnd::Payload{} : lnd::Payload{&fragment, 0, size};
    }
  };

  struct Port final : lnd::InterfaceHost, lnd::Host {
    Port(KernelRouter& router, const Nid& nid) : router(router), nid(nid) {}

    unsigned worker_count() const override { return 1; }
    unsigned worker_of(const ProcessId& /*peer*/) const override { return 0; }
    void wake(unsigned /*worker*/) override { router.wake(); }
    void link_changed(bool is_up) override { up = is_up; }
    void log(LogLevel /*level*/, std::string_view /*text*/) override {}

    lnd::Verdict arrived(const wire::Header& header, const ProcessId& last_hop,
                         bool direct_get) override {
      return router.admit(*this, header, last_hop, direct_get);
    }
    void received(lnd::Receive& receive, Errc status) override {
      router.received(static_cast<Parcel&>(receive), status);
    }
    void sent(lnd::Send& send, const lnd::Outcome& outcome) override {
      router.sent(static_cast<Parcel&>(send), outcome);
    }
    void peer_lost(const ProcessId& /*peer*/, Errc /*status*/, std::string_view /*why*/) override {}
    void peer_stalled(const ProcessId& /*peer*/) override {}

    KernelRouter& router;
    const Nid nid;
    bool up = true;
    std::unique_ptr<lnd::Interface> interface;
    std::unique_ptr<lnd::Endpoint> endpoint;
  };

  lnd::Verdict admit(Port& port, const wire::Header& header, const ProcessId& last_hop,
                     bool direct_get);
  void received(Parcel& parcel, Errc status);
  void sent(Parcel& parcel, const lnd::Outcome& outcome);
  void respond(Parcel& parcel);
  std::vector<std::byte> ping_buffer() const;
  Port* port_on(Net net);
  void send_soon(Parcel& parcel);
  void wake();
  void turn();

  World& world_;
  std::vector<std::shared_ptr<lnd::Driver>> drivers_;
  std::deque<Port> ports_;
  std::unordered_map<const Parcel*, std::unique_ptr<Parcel>> parcels_;
  std::vector<Parcel*> outbox_;
  bool turn_due_ = false, stopped_ = false;
  TimePoint timer_ = TimePoint::max();
};

}  // namespace ulnet::sim
