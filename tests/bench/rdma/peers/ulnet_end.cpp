// PUTs without ACK, on default settings.
#include <stdexcept>
#include <ulnet/ulnet.hpp>

#include "end.hpp"

namespace rdma_peers {
namespace {

template <class T>
T check_ulnet(ulnet::Result<T> result) {
  if (!result) throw std::runtime_error{result.error().message()};
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

class UlnetEnd final : public End, ulnet::EventHandler {
 public:
  UlnetEnd(const std::string& own, const std::string& peer)
      : node_(check_ulnet(ulnet::Node::create(
            {.drivers = {check_ulnet(ulnet::rdma_driver())}, .own_threads = false}))),
        worker_(node_->worker()) {
    check_ulnet(node_->add_interface({.nid = nid_of(own), .tunables = {{"service", "18986"}}}));
    const ulnet::Fragment inbox{incoming.data(), incoming.size()};
    check_ulnet(worker_.attach(
        {.portal = portal},
        {.fragments = {&inbox, 1}, .accept_put = true, .remote_offset = true, .handler = this}));
    request_ = {
        .target = {nid_of(peer)}, .portal = portal, .fragments = {&source_, 1}, .handler = this};
  }

  std::size_t send(std::size_t messages) override {
    for (std::size_t left = messages; left != 0; --left) {
      if (!worker_.put(request_)) throw std::runtime_error{"a PUT was refused"};
    }
    worker_.flush();
    return messages;
  }

  bool poll() override {
    const bool worked = worker_.progress();
    if (status_ != ulnet::Errc::ok) throw std::runtime_error{std::string{to_string(status_)}};
    return worked;
  }

 private:
  static constexpr std::uint32_t portal = 9;

  static ulnet::Nid nid_of(const std::string& address) {
    return check_ulnet(ulnet::Nid::parse(address + "@o2ib"));
  }

  void on_event(const ulnet::Event& event) override {
    if (event.status != ulnet::Errc::ok) status_ = event.status;
    if (event.type == ulnet::EventType::put) ++received;
  }

  ulnet::Errc status_ = ulnet::Errc::ok;
  std::unique_ptr<ulnet::Node> node_;
  ulnet::Worker& worker_;
  const ulnet::Fragment source_{outgoing.data(), outgoing.size()};
  ulnet::PutRequest request_;
};

}  // namespace

Ends open_ulnet(const Addresses& addresses) {
  return {std::make_unique<UlnetEnd>(addresses[0], addresses[1]),
          std::make_unique<UlnetEnd>(addresses[1], addresses[0])};
}

}  // namespace rdma_peers
