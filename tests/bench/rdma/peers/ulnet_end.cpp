// PUTs without ACK, injected PUTs, or calls, on default settings or with DC.
#include <algorithm>
#include <optional>
#include <stdexcept>
#include <ulnet/rpc.hpp>
#include <ulnet/ulnet.hpp>

#include "end.hpp"

namespace rdma_peers {
namespace {

template <class T>
T check_ulnet(ulnet::Result<T> result) {
  if (!result) throw std::runtime_error{result.error().message()};
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

ulnet::Nid nid_of(const Port& port) {
  return check_ulnet(ulnet::Nid::parse(port.address + "@o2ib"));
}

class UlnetEnd : public End {
 public:
  UlnetEnd(const Layout& layout, std::size_t index, bool dc = false)
      : node_(check_ulnet(ulnet::Node::create(
            {.drivers = {check_ulnet(ulnet::rdma_driver())}, .own_threads = false}))),
        worker_(node_->worker()) {
    // Two initiators are as good as any number for one peer, and spare the rig a thousand idle
    // ones.
    std::map<std::string, std::string> tunables{{"dc", dc ? "1" : "0"}};
    if (index != 0) tunables["dc_initiators"] = "2";
    for (const Port& port : layout.ends[index]) {
      check_ulnet(node_->add_interface({.nid = nid_of(port), .tunables = tunables}));
    }
    for (std::size_t other = 0; other < layout.ends.size(); ++other) {
      if ((other == 0) != (index == 0)) peers_.push_back(nid_of(layout.ends[other][0]));
    }
    memory_ = check_ulnet(node_->allocate(2 * layout.max_message_bytes));
    outgoing = memory_.bytes().first(layout.max_message_bytes);
    incoming = memory_.bytes().subspan(layout.max_message_bytes, layout.max_message_bytes);
  }

  bool poll() final {
    const bool worked = worker_.progress();
    if (status_ != ulnet::Errc::ok) throw std::runtime_error{std::string{to_string(status_)}};
    return worked;
  }

 protected:
  static constexpr std::uint32_t portal = 9;

  ulnet::Errc status_ = ulnet::Errc::ok;
  std::unique_ptr<ulnet::Node> node_;
  ulnet::Worker& worker_;
  std::vector<ulnet::Nid> peers_;
  ulnet::RegisteredMemory memory_;
};

class PutEnd final : public UlnetEnd, ulnet::EventHandler {
 public:
  PutEnd(const Layout& layout, std::size_t index, UlnetStyle style)
      : UlnetEnd(layout, index, style == UlnetStyle::put_on_dc),
        injects_(style == UlnetStyle::inject) {
    const ulnet::Fragment inbox{incoming.data(), incoming.size()};
    check_ulnet(worker_.attach(
        {.portal = portal},
        {.fragments = {&inbox, 1}, .accept_put = true, .remote_offset = true, .handler = this}));
    source_.data = outgoing.data();
    for (const ulnet::Nid& peer : peers_) {
      requests_.push_back({.target = {peer},
                           .portal = portal,
                           .fragments = {&source_, 1},
                           .handler = injects_ ? nullptr : static_cast<EventHandler*>(this)});
    }
  }

  std::size_t send(std::size_t peer, std::size_t size_bytes, std::size_t messages) override {
    const ulnet::PutRequest& request = requests_[peer];
    source_.size = size_bytes;
    for (std::size_t left = messages; left != 0; --left) {
      const bool taken =
          injects_ ? worker_.inject(request) == ulnet::Errc::ok : !!worker_.put(request);
      if (!taken) throw std::runtime_error{"a PUT was refused"};
    }
    worker_.flush();
    return messages;
  }

 private:
  void on_event(const ulnet::Event& event) override {
    if (event.status != ulnet::Errc::ok) status_ = event.status;
    if (event.type == ulnet::EventType::put) ++received;
  }

  const bool injects_;
  ulnet::Fragment source_;
  std::vector<ulnet::PutRequest> requests_;
};

// Each message is one call, and the server's next message is its reply.
class ClientEnd final : public UlnetEnd {
 public:
  explicit ClientEnd(const Layout& layout)
      : UlnetEnd(layout, 0), client_(check_ulnet(ulnet::rpc::Client::create(*node_))) {}

  std::size_t send(std::size_t peer, std::size_t size_bytes, std::size_t /*messages*/) override {
    client_
        ->call({.server = peers_[peer],
                .portal = portal,
                .request = outgoing.first(size_bytes),
                .reply = incoming.first(size_bytes)})
        .then([this](const ulnet::Result<ulnet::rpc::Reply>& reply) {
          if (!reply) status_ = reply.code();
          ++received;
        });
    worker_.flush();
    return 1;
  }

 private:
  std::unique_ptr<ulnet::rpc::Client> client_;
};

class ServerEnd final : public UlnetEnd {
 public:
  ServerEnd(const Layout& layout, std::size_t index) : UlnetEnd(layout, index) {
    service_ = check_ulnet(ulnet::rpc::Service::create(
        *node_, {.portal = portal}, [this](ulnet::rpc::Request request) {
          std::ranges::copy(request.body(), incoming.begin());
          request_ = std::move(request);
          ++received;
        }));
  }

  std::size_t send(std::size_t /*peer*/, std::size_t size_bytes,
                   std::size_t /*messages*/) override {
    request_.value().reply(outgoing.first(size_bytes));
    request_.reset();
    worker_.flush();
    return 1;
  }

 private:
  std::unique_ptr<ulnet::rpc::Service> service_;
  std::optional<ulnet::rpc::Request> request_;
};

}  // namespace

Ends open_ulnet(const Layout& layout, UlnetStyle style) {
  Ends ends;
  for (std::size_t index = 0; index < layout.ends.size(); ++index) {
    if (style != UlnetStyle::rpc) {
      ends.push_back(std::make_unique<PutEnd>(layout, index, style));
    } else if (index == 0) {
      ends.push_back(std::make_unique<ClientEnd>(layout));
    } else {
      ends.push_back(std::make_unique<ServerEnd>(layout, index));
    }
  }
  return ends;
}

}  // namespace rdma_peers
