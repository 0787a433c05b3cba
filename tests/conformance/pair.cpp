#include "tests/conformance/pair.hpp"

namespace ulnet::conformance {

std::unique_ptr<Node> make_node(const Setup& setup, std::size_t side, NodeOptions options) {
  if (setup.driver) options.drivers = {setup.driver};
  if (std::getenv("ULNET_TEST_LOG") != nullptr) {
    options.log = [side](LogLevel, std::string_view text) {
      std::fprintf(stderr, "node %zu: %.*s\n", side, static_cast<int>(text.size()), text.data());
    };
  }
  auto node = must(Node::create(std::move(options)));
  if (setup.driver) must(node->add_interface(setup.interfaces[side]));
  return node;
}

Pair::Pair(const Subject& subject, const NodeOptions& options)
    : setup_(subject.prepare()), options_(options), initiator_(make_node(setup_, 0, options)) {
  if (!is_loopback()) start_target();
}

Pair::~Pair() {
  target_.reset();
  initiator_.reset();
  setup_.driver.reset();
  if (setup_.verify && std::uncaught_exceptions() == 0) setup_.verify();
}

Scattered& Pair::memory(std::size_t size, std::size_t fragments) {
  return memory_.emplace_back(rooms_.emplace_back(Scattered::room_for(size, fragments)), size,
                              fragments);
}

Scattered& Pair::data(std::size_t size, std::uint64_t seed, std::size_t fragments) {
  Scattered& scattered = memory(size, fragments);
  scattered.write(pattern(size, seed));
  return scattered;
}

Events& Pair::start_put(PutRequest request) {
  Events& results = events();
  request.target = target_id();
  request.portal = test_portal;
  request.handler = &results;
  must(initiator().worker().put(request));
  return results;
}

Events& Pair::start_get(GetRequest request) {
  Events& results = events();
  request.target = target_id();
  request.portal = test_portal;
  request.handler = &results;
  must(initiator().worker().get(request));
  return results;
}

Event Pair::put(PutRequest request) {
  const Events& results = start_put(request);
  run_until([&] { return results.released() == 1; });
  return results[0];
}

Event Pair::get(GetRequest request) {
  const Events& results = start_get(request);
  run_until([&] { return results.released() == 1; });
  return results[0];
}

Events& Pair::attach(MatchEntry entry, MemoryDescriptor descriptor) {
  Events& arrivals = events();
  entry.portal = test_portal;
  descriptor.handler = &arrivals;
  must(target().worker().attach(entry, descriptor));
  return arrivals;
}

}  // namespace ulnet::conformance
