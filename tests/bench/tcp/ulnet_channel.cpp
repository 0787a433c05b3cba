// ulnet under the same load as the others: plain PUTs both ways, and the application drives it.
#include <unistd.h>

#include <stdexcept>
#include <ulnet/ulnet.hpp>

#include "tests/bench/tcp/channel.hpp"

namespace bench {
namespace {

template <class T>
ulnet::Result<T> check_ulnet(ulnet::Result<T> result) {
  if (!result) throw std::runtime_error{result.error().message()};
  return result;
}

class UlnetChannel final : public Channel, ulnet::EventHandler {
 public:
  explicit UlnetChannel(const Setup& setup)
      : setup_(setup),
        node_(*check_ulnet(ulnet::Node::create(
            {.drivers = {ulnet::tcp_driver()},
             .own_threads = false,
             .wait = setup.sleeping ? ulnet::WaitMode::sleep : ulnet::WaitMode::busy}))),
        worker_(node_->worker()) {
    const ulnet::Nid own{{ulnet::NetType::tcp, 0}, 127U << 24 | static_cast<unsigned>(getpid())};
    auto tunables = setup.tunables;
    tunables.emplace("accept_port", "15987");
    (void)check_ulnet(node_->add_interface({.nid = own, .tunables = tunables}));
    const ulnet::Fragment inbox{setup.incoming.data(), setup.incoming.size()};
    (void)check_ulnet(worker_.attach(
        {.portal = portal},
        {.fragments = {&inbox, 1}, .accept_put = true, .remote_offset = true, .handler = this}));
    const std::string text = to_string(own);
    setup.tell(text.data(), text.size());
    const auto peer = setup.hear();
    peer_.nid = *ulnet::Nid::parse({reinterpret_cast<const char*>(peer.data()), peer.size()});
  }

  bool send(std::size_t size_bytes) override {
    const ulnet::Fragment source{setup_.outgoing.data(), size_bytes};
    (void)check_ulnet(worker_.put(
        {.target = peer_, .portal = portal, .fragments = {&source, 1}, .handler = this}));
    return true;
  }

  Arrivals receive() override {
    worker_.progress(setup_.sleeping ? ulnet::Duration::max() : ulnet::Duration{});
    if (status_ != ulnet::Errc::ok) throw std::runtime_error{std::string{to_string(status_)}};
    return std::exchange(arrivals_, {});
  }

 private:
  static constexpr std::uint32_t portal = 9;

  void on_event(const ulnet::Event& event) override {
    if (event.status != ulnet::Errc::ok) status_ = event.status;
    if (event.type == ulnet::EventType::put) arrivals_.add(event.size_bytes);
  }

  Setup setup_;
  Arrivals arrivals_;
  ulnet::Errc status_ = ulnet::Errc::ok;
  std::unique_ptr<ulnet::Node> node_;
  ulnet::Worker& worker_;
  ulnet::ProcessId peer_;
};

}  // namespace

std::unique_ptr<Channel> open_ulnet_channel(const Setup& setup) {
  return std::make_unique<UlnetChannel>(setup);
}

}  // namespace bench
