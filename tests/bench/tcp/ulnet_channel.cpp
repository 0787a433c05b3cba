// ulnet under the same load as the others, driven by the application; its router; its idle peers.
#include <arpa/inet.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <stdexcept>

#include <ulnet/control/control.hpp>
#include <ulnet/shm.hpp>
#include <ulnet/ulnet.hpp>

#include "lnd_tcp/protocol/wire.hpp"
#include "tests/bench/tcp/channel.hpp"

namespace bench {
namespace {

using ulnet::Nid;
using ulnet::control::Control;

constexpr std::uint16_t accept_port = 15987;
constexpr std::uint32_t load_portal = 9, idle_portal = 10;
// The others send a small message with no event too. A larger one would cost inject() a copy.
constexpr std::size_t max_injected_bytes = 512;
constexpr ulnet::Net near_net{ulnet::NetType::tcp, 0}, far_net{ulnet::NetType::tcp, 1};
constexpr ulnet::Net ofi_net{ulnet::NetType::ofi, 0};

template <class T>
T must(ulnet::Result<T> result) {
  if (!result) throw std::runtime_error{result.error().message()};
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

Nid nid_at(ulnet::Net net, const std::string& address) {
  return {net, ntohl(inet_addr(address.c_str()))};
}

ulnet::Net net_of(const Setup& setup) {
  if (setup.tunables.contains("provider")) return ofi_net;
  if (setup.on_shm_net) return {ulnet::NetType::shm, 0};
  return setup.relayed && setup.server ? far_net : near_net;
}

void tell_nid(const SideChannel& side, const Nid& nid) { side.tell(&nid, sizeof nid); }
Nid hear_nid(const SideChannel& side) { return ulnet::load<Nid>(side.hear()); }

std::unique_ptr<ulnet::Node> make_node(std::initializer_list<Nid> nids, Tunables tunables,
                                       bool sleeping) {
  const ulnet::NetType type = nids.begin()->net().type;
  auto node = must(
      ulnet::Node::create({.drivers = {type == ulnet::NetType::ofi ? must(ulnet::load_driver("ofi"))
                                       : type == ulnet::NetType::shm ? ulnet::shm_driver()
                                                                     : ulnet::tcp_driver()},
                           .own_threads = false,
                           .wait = sleeping ? ulnet::WaitMode::sleep : ulnet::WaitMode::busy}));
  if (type != ulnet::NetType::shm) tunables.emplace("accept_port", std::to_string(accept_port));
  if (type == ulnet::NetType::tcp) tunables.emplace("shared_memory", "0");
  for (const Nid& nid : nids) must(node->add_interface({.nid = nid, .tunables = tunables}));
  return node;
}

class UlnetChannel final : public Channel, ulnet::EventHandler {
 public:
  explicit UlnetChannel(const Setup& setup)
      : setup_(setup),
        node_(make_node({nid_at(net_of(setup), setup.address)}, setup.tunables, setup.sleeping)),
        worker_(node_->worker()),
        counted_(setup.operation == Operation::send  ? ulnet::EventType::put
                 : setup.operation == Operation::get ? ulnet::EventType::reply
                                                     : ulnet::EventType::ack) {
    if (net_of(setup) == ofi_net) {
      for (const auto bytes : {setup.incoming, setup.outgoing}) {
        registered_.push_back(must(node_->register_memory(bytes.data(), bytes.size())));
      }
    }
    const ulnet::Fragment inbox{setup.incoming.data(), setup.incoming.size()};
    must(worker_.attach({.portal = load_portal}, {.fragments = {&inbox, 1},
                                                  .accept_put = true,
                                                  .accept_get = true,
                                                  .remote_offset = true,
                                                  .handler = this}));
    must(worker_.attach({.portal = idle_portal}, {.accept_put = true, .handler = this}));
    tell_nid(setup.side, node_->nids().front());
    peer_.nid = hear_nid(setup.side);
    if (setup.relayed) must(Control::of(*node_).add_route({peer_.nid.net(), hear_nid(setup.side)}));
  }

  bool send(std::size_t size_bytes) override {
    const ulnet::Fragment memory{setup_.outgoing.data(), size_bytes};
    if (setup_.operation == Operation::get) {
      must(worker_.get(
          {.target = peer_, .portal = load_portal, .fragments = {&memory, 1}, .handler = this}));
    } else if (setup_.operation == Operation::send && size_bytes <= max_injected_bytes) {
      const ulnet::Errc status =
          worker_.inject({.target = peer_, .portal = load_portal, .fragments = {&memory, 1}});
      if (status == ulnet::Errc::busy) return false;
      if (status != ulnet::Errc::ok) status_ = status;
    } else {
      must(worker_.put({.target = peer_,
                        .portal = load_portal,
                        .fragments = {&memory, 1},
                        .ack = setup_.operation == Operation::acked_put,
                        .handler = this}));
    }
    return true;
  }

  Arrivals receive() override {
    setup_.sleeping ? worker_.progress(ulnet::Duration::max()) : worker_.progress();
    if (status_ != ulnet::Errc::ok) throw std::runtime_error{std::string{to_string(status_)}};
    return std::exchange(arrivals_, {});
  }

 private:
  void on_event(const ulnet::Event& event) override {
    if (event.status != ulnet::Errc::ok) status_ = event.status;
    if (event.type == counted_ && event.portal == load_portal) arrivals_.add(event.size_bytes);
  }

  Setup setup_;
  Arrivals arrivals_;
  ulnet::Errc status_ = ulnet::Errc::ok;
  std::vector<ulnet::RegisteredMemory> registered_;
  std::unique_ptr<ulnet::Node> node_;
  ulnet::Worker& worker_;
  ulnet::EventType counted_;
  ulnet::ProcessId peer_;
};

sockaddr_in socket_address(const Nid& nid, std::uint16_t port) {
  return {AF_INET, htons(port), {htonl(static_cast<std::uint32_t>(nid.nid4()))}, {}};
}

void ask(int fd, const ulnet::tcp::Bytes& question, std::size_t answer_bytes) {
  ulnet::tcp::Bytes answer(answer_bytes);
  check_call(::send(fd, question.data(), question.size(), 0), "send");
  if (recv(fd, answer.data(), answer.size(), MSG_WAITALL) != std::ssize(answer)) {
    throw std::runtime_error{"the server did not answer an idle peer"};
  }
}

void connect_idle_peer(const Nid& own, const Nid& server) {
  using namespace ulnet::tcp;
  const int fd = check_call(socket(AF_INET, SOCK_STREAM, 0), "an idle peer's socket");
  const sockaddr_in from = socket_address(own, 0), to = socket_address(server, accept_port);
  check_call(bind(fd, reinterpret_cast<const sockaddr*>(&from), sizeof from), "bind");
  check_call(connect(fd, reinterpret_cast<const sockaddr*>(&to), sizeof to), "connect");
  Bytes opening;
  append(opening, AcceptorRequest{1, server});
  const std::size_t request_bytes = opening.size();
  append(opening, Hello{3, {own}, {server, 0}, 1, 0, ConnectionType::control});
  ask(fd, opening, opening.size() - request_bytes);

  Bytes put(headers_bytes(3));
  encode_frame_header({}, put);
  ulnet::wire::encode_header4({.destination = {server},
                               .source = {own},
                               .type = ulnet::wire::MessageType::put,
                               .handle = {1, 1},
                               .portal = idle_portal},
                              std::span{put}.last<ulnet::wire::header4_bytes>());
  ask(fd, put, headers_bytes(3));
}

}  // namespace

std::unique_ptr<Channel> open_ulnet_channel(const Setup& setup) {
  rlimit files{};  // For idle peers.
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  return std::make_unique<UlnetChannel>(setup);
}

void run_ulnet_router(const RelaySetup& setup) {
  const Nid near = nid_at(near_net, "127.0.0.9"), far = nid_at(far_net, "127.0.0.10");
  const auto node = make_node({near, far}, setup.tunables, true);
  auto settings = Control::of(*node).settings();
  settings.routing = 1;
  must(Control::of(*node).set_settings(settings));
  tell_nid(setup.client, hear_nid(setup.server));
  tell_nid(setup.server, hear_nid(setup.client));
  tell_nid(setup.client, near);
  tell_nid(setup.server, far);
  for (;;) node->worker().progress(ulnet::Duration::max());
}

void connect_idle_peers(const std::string& server_address, unsigned count) {
  constexpr std::uint32_t first_address = 127U << 24 | 1U << 16;
  for (unsigned peer = 1; peer <= count; ++peer) {
    connect_idle_peer({near_net, first_address + peer}, nid_at(near_net, server_address));
  }
}

}  // namespace bench
