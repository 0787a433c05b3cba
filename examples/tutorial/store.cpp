#include <iostream>
#include <map>
#include <mutex>

#include <ulnet/ulnet.hpp>

using namespace ulnet;
using namespace std::literals;

constexpr std::uint32_t store_portal = 10, revoke_portal = 11;
enum Opcode : std::uint32_t { put, lease };

template <class T>
T or_exit(Result<T> result) {
  if (!result) {
    std::cerr << "store: " << result.error().message() << '\n';
    std::_Exit(1);
  }
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

std::unique_ptr<Node> make_node(const char* host = nullptr) {
  auto node = or_exit(Node::create({.drivers = {tcp_driver()}}));
  if (host == nullptr) return node;
  or_exit(
      node->add_interface({.nid = or_exit(resolve(host)), .tunables = {{"accept_port", "5988"}}}));
  return node;
}

struct Replica {
  // It runs on one of the service's threads, and so may block.
  void serve(rpc::Request request) {
    const std::string key{request.text()};
    if (request.opcode() == lease) {
      const std::lock_guard lock{mutex};
      holders.emplace(key, request.session());
      return request.reply();
    }
    if (request.bulk_source_bytes() > 64 << 20) return request.fail(Errc::too_large);
    std::string data(request.bulk_source_bytes(), '\0');
    if (const Errc error = receive(request, data); error != Errc::ok) return request.fail(error);

    const std::lock_guard lock{mutex};
    objects[key] = std::move(data);
    for (auto [holder, end] = holders.equal_range(key); holder != end; ++holder) {
      // This ends when the client has dropped its copy, or has gone.
      (void)holder->second
          .call({.portal = revoke_portal, .request = key, .timeout = Duration::max()})
          .get();
    }
    holders.erase(key);
    request.reply();
  }

  Errc receive(rpc::Request& request, std::string& data) const {
    if (next.is_any()) return request.read_bulk(data).get().code();
    auto [received, replied] = request.forward(
        *client, {.server = next, .portal = store_portal, .opcode = put, .request = request.body()},
        data);
    const Errc here = received.get().code(), there = replied.get().code();
    return here != Errc::ok ? here : there;
  }

  std::unique_ptr<Node> node;
  Nid next{};
  std::mutex mutex{};
  std::map<std::string, std::string> objects{};
  std::multimap<std::string, rpc::Session> holders{};
  std::unique_ptr<rpc::Client> client = or_exit(rpc::Client::create(*node));
  std::unique_ptr<rpc::Service> service =
      or_exit(rpc::Service::create(*node, {.portal = store_portal, .threads = 4},
                                   [this](rpc::Request request) { serve(std::move(request)); }));
};

int main() {
  Replica tail{make_node("127.0.77.3")};
  Replica head{make_node("127.0.77.2"), or_exit(resolve("127.0.77.3"))};

  const auto node = make_node();
  const Nid server = or_exit(reach(*node, "127.0.77.2:5988"));
  const auto revocations =
      or_exit(rpc::Service::create(*node, {.portal = revoke_portal}, [](rpc::Request request) {
        std::cout << "dropped " << request.text() << std::endl;
        request.reply();
      }));
  const auto client = or_exit(rpc::Client::create(*node));

  rpc::Call call{.server = server, .portal = store_portal, .opcode = lease, .request = "motd"sv};
  or_exit(client->call(call).get());
  const std::string data(3'000'000, 'x');
  call.opcode = put;
  call.bulk_source = data;
  or_exit(client->call(call).get());

  for (Replica* replica : {&head, &tail}) or_exit(replica->service->drain().get());
  if (head.objects != tail.objects) return 1;
  std::cout << "both replicas have " << tail.objects["motd"].size() << " bytes\n";
}
