#include "tests/fuzz/harness/message_fabric.hpp"

namespace ulnet::fuzz {

class MessageFabric::Endpoint final : public lnd::Endpoint {
 public:
  Endpoint(MessageFabric& fabric, const Nid& nid, lnd::Host& host)
      : fabric_(fabric), nid_(nid), host_(host) {
    fabric.endpoints_[nid] = this;
  }

  void arrive(const Nid& last_hop, const Message& message) {
    later([this, last_hop, message] {
      const lnd::Verdict verdict = host_.arrived(message.header, {last_hop});
      if (verdict.receive != nullptr) held_[verdict.receive] = message.payload;
      if (verdict.kind == lnd::Verdict::place) resume(*verdict.receive);
    });
  }

  void send(lnd::Send& send) override { sends_.push_back(&send); }
  void flush(TimePoint /*now*/) override {
    for (lnd::Send* send : std::exchange(sends_, {})) {
      Bytes payload(send->header.payload_bytes);
      if (!payload.empty()) send->payload.copy_to(payload.data());
      require_no_secret(payload);
      if (const auto reply = reply_if_ping(send->header); reply && fabric_.answers_pings) {
        fabric_.deliver(*reply);
      } else if (fabric_.outcome.status == Errc::ok) {
        fabric_.sent.push_back({send->header, payload});
      }
      host_.sent(*send, fabric_.outcome);
    }
  }
  bool poll(TimePoint /*now*/) override {
    const auto tasks = std::exchange(tasks_, {});
    for (const auto& task : tasks) task();
    return !tasks.empty();
  }
  void resume(lnd::Receive& receive) override {
    const Bytes payload = std::move(held_.extract(&receive).mapped());
    if (!payload.empty()) {
      require(receive.payload.size() <= payload.size(), "the core wants {} of {} bytes",
              receive.payload.size(), payload.size());
      receive.payload.copy_from(payload.data());
    }
    host_.received(receive, Errc::ok);
  }
  void abort(lnd::Send& /*send*/, bool /*expired*/) override {}
  void probe(const ProcessId& /*peer*/) override {}
  void disconnect(const ProcessId& peer) override {
    later([this, peer] { host_.peer_lost(peer, Errc::connection_lost, "it hung up"); });
  }
  lnd::Wait prepare_wait(TimePoint /*now*/) override { return {.busy = !tasks_.empty()}; }
  int wait_fd() const override { return -1; }
  void close() override {
    fabric_.endpoints_.erase(nid_);
    for (lnd::Send* send : sends_) {
      host_.sent(*send, {Errc::network_down, lnd::Health::local_aborted});
    }
    for (const auto& each : held_) host_.received(*each.first, Errc::network_down);
  }

 private:
  void later(std::function<void()> task) {
    tasks_.push_back(std::move(task));
    fabric_.wake_();
  }

  MessageFabric& fabric_;
  Nid nid_;
  lnd::Host& host_;
  std::vector<std::function<void()>> tasks_;
  std::vector<lnd::Send*> sends_;
  std::map<lnd::Receive*, Bytes> held_;
};

class MessageFabric::Interface final : public lnd::Interface {
 public:
  Interface(MessageFabric& fabric, const Nid& nid) : fabric_(fabric), nid_(nid) {}

  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned /*worker*/,
                                                       lnd::Host& host) override {
    return std::make_unique<Endpoint>(fabric_, nid_, host);
  }
  void report(InterfaceStatistics& /*statistics*/) const override {}

 private:
  MessageFabric& fabric_;
  Nid nid_;
};

class MessageFabric::Driver final : public lnd::Driver {
 public:
  explicit Driver(MessageFabric& fabric) : fabric_(fabric) {}

  NetType net_type() const override { return NetType::tcp; }
  std::span<const lnd::Tunable> tunables() const override { return real_->tunables(); }
  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup& setup) override {
    return std::make_unique<Interface>(fabric_, setup.nid);
  }

 private:
  MessageFabric& fabric_;
  std::shared_ptr<lnd::Driver> real_ = tcp_driver();
};

std::vector<std::shared_ptr<lnd::Driver>> MessageFabric::drivers(std::function<void()> wake) {
  wake_ = std::move(wake);
  return {std::make_shared<Driver>(*this)};
}

void MessageFabric::deliver(const Nid& local, const Nid& last_hop, Message message) {
  const wire::MessageType type = message.header.type;
  if (type == wire::MessageType::ack || type == wire::MessageType::get) message.payload.clear();
  message.header.payload_bytes = message.payload.size();
  // A header loses on the wire the members that its type does not have.
  std::array<std::byte, wire::header16_bytes> bytes{};
  encode_header16(message.header, bytes);
  if (decode_header16(bytes, message.header) != Errc::ok) return;
  if (endpoints_.contains(local)) endpoints_[local]->arrive(last_hop, message);
}

void MessageFabric::lose(const Nid& local, const Nid& peer) {
  if (endpoints_.contains(local)) endpoints_[local]->disconnect({peer});
}

}  // namespace ulnet::fuzz
