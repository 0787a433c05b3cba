// A node whose driver is the test: it sees what the node sends, and decides what arrives.
#pragma once

#include <ulnet/lnd/driver.hpp>

#include "lnet/node/node.hpp"
#include "tests/support/events.hpp"
#include "tests/support/scattered.hpp"

namespace ulnet::test {

struct Wire {
  lnd::Host* host = nullptr;
  std::vector<wire::Header> sent;
  Bytes last_payload;
  lnd::Interface::NidHolder nid_holder = lnd::Interface::NidHolder::this_node;
  std::vector<lnd::Send*> stuck;
  std::vector<lnd::Receive*> held;
  Nid deaf;  // Sends to this NID never complete.
};

class WireEndpoint final : public lnd::Endpoint {
 public:
  explicit WireEndpoint(Wire& wire) : wire_(wire) {}

  void send(lnd::Send& send) override {
    if (send.next_hop.nid == wire_.deaf) return wire_.stuck.push_back(&send);
    wire_.sent.push_back(send.header);
    if (send.header.type == wire::MessageType::put) {
      wire_.last_payload.resize(send.header.payload_bytes);
      send.payload.copy_to(wire_.last_payload.data());
    }
    wire_.host->sent(send, {});
  }
  void close() override {
    for (lnd::Receive* receive : wire_.held) wire_.host->received(*receive, Errc::network_down);
    for (lnd::Send* send : wire_.stuck) wire_.host->sent(*send, {Errc::network_down});
  }
  void resume(lnd::Receive& receive) override {
    std::erase(wire_.held, &receive);
    wire_.host->received(receive, Errc::ok);
  }
  void flush(TimePoint /*now*/) override {}
  bool poll(TimePoint /*now*/) override { return false; }
  void abort(lnd::Send& /*send*/, bool /*expired*/) override {}
  void probe(const ProcessId& /*peer*/) override {}
  void disconnect(const ProcessId& /*peer*/) override {}
  lnd::Wait prepare_wait(TimePoint /*now*/) override { return {}; }
  int wait_fd() const override { return -1; }

 private:
  Wire& wire_;
};

struct WireDriver final : lnd::Driver, Wire {
  struct Interface final : lnd::Interface {
    explicit Interface(Wire& wire) : wire(wire) {}
    Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned /*worker*/,
                                                         lnd::Host& host) override {
      wire.host = &host;
      return std::make_unique<WireEndpoint>(wire);
    }
    NidHolder nid_holder() const override { return wire.nid_holder; }
    void report(InterfaceStatistics& /*statistics*/) const override {}
    Wire& wire;
  };

  NetType net_type() const override { return NetType::tcp; }
  std::span<const lnd::Tunable> tunables() const override { return {}; }
  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup& /*setup*/) override {
    return std::make_unique<Interface>(*this);
  }
};

struct WiredNode {
  WiredNode() {
    must(node->add_interface({.nid = own}));
    settle();
  }

  // Returns whether the node took it.
  bool arrive(wire::Header header, const ProcessId& last_hop, const Bytes& payload = {}) {
    header.destination = {own};
    header.payload_bytes = static_cast<std::uint32_t>(payload.size());
    const lnd::Verdict verdict = wire->host->arrived(header, last_hop);
    if (verdict.kind == lnd::Verdict::hold) wire->held.push_back(verdict.receive);
    if (verdict.kind != lnd::Verdict::place) return false;
    verdict.receive->payload.copy_from(payload.data());
    wire->host->received(*verdict.receive, Errc::ok);
    settle();
    return true;
  }
  void settle() {
    while (node->worker().progress()) continue;
  }
  core::Node& core() { return core::Node::of(*node); }

  const Nid own = nid("10.0.0.1@tcp");
  Events events;
  std::shared_ptr<WireDriver> wire = std::make_shared<WireDriver>();
  std::unique_ptr<Node> node = must(Node::create({.drivers = {wire}, .own_threads = false}));
};

}  // namespace ulnet::test
