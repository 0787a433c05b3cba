#include "tests/fuzz/harness/application.hpp"

#include <sanitizer/asan_interface.h>

#include <cstring>

#include "lnet/wire/ping_buffer.hpp"

namespace ulnet::fuzz {

GuardedMemory::GuardedMemory(Node* node, std::size_t size, std::size_t count, std::byte filler) {
  constexpr std::size_t gap_bytes = 32;
  const std::size_t stride = (size / count + 8) / 8 * 8 + gap_bytes;
  const std::size_t room_bytes = gap_bytes + count * stride;
  if (node != nullptr) {
    registered_ = expect(node->allocate(room_bytes));
  } else {
    heap_ = std::make_unique_for_overwrite<std::byte[]>(room_bytes);
  }
  room_ = {node != nullptr ? registered_.data() : heap_.get(), room_bytes};
  poison();
  for (std::size_t i = 0; i < count; ++i) {
    const Fragment fragment{&room_[gap_bytes + i * stride],
                            size * (i + 1) / count - size * i / count};
    ASAN_UNPOISON_MEMORY_REGION(fragment.data, fragment.size);
    std::memset(fragment.data, std::to_integer<int>(filler), fragment.size);
    fragments_.push_back(fragment);
  }
}

GuardedMemory::~GuardedMemory() { ASAN_UNPOISON_MEMORY_REGION(room_.data(), room_.size()); }

void GuardedMemory::poison() { ASAN_POISON_MEMORY_REGION(room_.data(), room_.size()); }

Bytes GuardedMemory::read() const {
  Bytes bytes;
  for (const Fragment& fragment : fragments_) {
    const auto* start = static_cast<const std::byte*>(fragment.data);
    bytes.insert(bytes.end(), start, start + fragment.size);
  }
  return bytes;
}

void Application::Posted::on_event(const Event& event) {
  require(!released, "an event came after the release");
  if (event.type != EventType::unlink) {
    const bool brings_data = event.type == EventType::put || event.type == EventType::reply;
    const bool good = event.status == Errc::ok;
    ++results;
    succeeded = succeeded || good;
    require(!good || (brings_data ? takes_data : gives_data), "an event that was not allowed");
    require(!good || event.offset + event.size_bytes <= may_differ.size(),
            "an event for {} bytes at {} of {}", event.size_bytes, event.offset, may_differ.size());
    // A transfer that failed may have got anywhere.
    const std::size_t start = std::min(event.offset, may_differ.size());
    const std::size_t size = good ? event.size_bytes : may_differ.size() - start;
    if (brings_data) may_differ.replace(start, size, size, 'y');
  }
  if (!event.released) return;
  released = true;
  require(is_buffer || results == 1, "an operation had {} results", results);

  const Bytes found = memory->read();
  for (std::size_t at = may_differ.find('n'); at != std::string::npos;) {
    const std::size_t end = std::min(may_differ.find('y', at), found.size());
    // An RDMA peer may write all of a sink that it was given, whatever length it then reports.
    require((!is_buffer && takes_data) || std::memcmp(&found[at], &expected[at], end - at) == 0,
            "bytes {} to {} have changed with no event", at, end);
    at = may_differ.find('n', end);
  }
  memory->poison();
}

Application::Application(sim::Host& host, std::vector<Nid> peers)
    : host_(host), peers_(std::move(peers)) {
  expect(host.node().set_lazy(lazy_portal, true));
}

Application::Posted& Application::make(std::size_t size, std::size_t count, bool pooled,
                                       std::byte filler) {
  Posted& posted = posted_.emplace_back();
  posted.memory =
      std::make_unique<GuardedMemory>(pooled ? &host_.node() : nullptr, size, count, filler);
  posted.expected = posted.memory->read();
  posted.may_differ.assign(size, 'n');
  return posted;
}

Application::Posted& Application::make(Script& script, std::byte filler) {
  const std::size_t size = choose_size(script);
  const std::size_t count = script.pick({1, 1, 2, 5, 40});
  return make(size, count, script.one_in(2), filler);
}

void Application::act(Script& script) {
  const unsigned choice = script.below(16);
  if (choice < 7) return attach(script);
  if (choice < 14) return start_operation(script);
  if (choice == 14 && !posted_.empty()) return withdraw(posted_[script.below(posted_.size())]);
  expect(host_.node().set_lazy(lazy_portal, !script.one_in(2)));
}

void Application::attach(Script& script) {
  const bool gives_data = script.one_in(2), takes_data = !gives_data || script.one_in(2);
  Posted& posted = make(script, gives_data ? std::byte{'S'} : secret);
  const MatchEntry entry{.portal = script.pick({portal, portal, lazy_portal}),
                         .from = script.one_in(8) ? ProcessId{peers_[0]} : ProcessId::any(),
                         .match_bits = script.below(2),
                         .ignore_bits = script.below(2),
                         .insert_first = script.one_in(4)};
  const auto id = host_.node()
                      .worker(script.below(host_.config.workers))
                      .attach(entry, {.fragments = posted.memory->fragments(),
                                      .accept_put = takes_data,
                                      .accept_get = gives_data,
                                      .remote_offset = script.one_in(2),
                                      .truncate = !script.one_in(4),
                                      .never_ack = script.one_in(8),
                                      .max_size_bytes = script.one_in(8) ? choose_size(script) : 0,
                                      .threshold = script.pick({unlimited, 1, 3}),
                                      .retain = script.one_in(4),
                                      .handler = &posted});
  if (!id) return posted_.pop_back();
  posted.is_buffer = true;
  posted.takes_data = takes_data;
  posted.gives_data = gives_data;
  posted.id = static_cast<std::uint64_t>(*id);
}

void Application::start_operation(Script& script) {
  const bool is_get = script.one_in(2);
  Posted& posted = make(script, is_get ? secret : std::byte{'S'});
  const auto describe = [&](auto request) {
    request.target = {peers_[script.below(peers_.size())]};
    request.portal = portal;
    request.fragments = posted.memory->fragments();
    request.at_most_once = script.one_in(4);
    request.timeout = script.pick<Duration>({0s, 0s, 1s});
    request.handler = &posted;
    return request;
  };
  Worker& worker = host_.node().worker(script.below(host_.config.workers));
  const auto id = is_get ? worker.get(describe(GetRequest{.exact_size = !script.one_in(4)}))
                         : worker.put(describe(PutRequest{.ack = script.one_in(2)}));
  if (!id) return posted_.pop_back();
  (is_get ? posted.takes_data : posted.gives_data) = true;
  posted.id = static_cast<std::uint64_t>(*id);
}

void Application::withdraw(const Posted& posted) {
  Worker& worker = host_.node().worker();
  if (!posted.is_buffer) return worker.cancel(OperationId{posted.id});
  static_cast<void>(worker.unlink(BufferId{posted.id}));
}

const bool& Application::await_put(const Nid& from) {
  Posted& posted = make(8, 1, false, secret);
  posted.is_buffer = posted.takes_data = true;
  posted.id = static_cast<std::uint64_t>(expect(host_.node().worker().attach(
      {.portal = quiet_portal, .from = {from}}, {.fragments = posted.memory->fragments(),
                                                 .accept_put = true,
                                                 .threshold = 1,
                                                 .handler = &posted})));
  return posted.succeeded;
}

void Application::require_rest(sim::World& world) {
  expect(host_.node().set_lazy(lazy_portal, false));
  const auto unrest = [&]() -> std::string {
    for (const Posted& posted : posted_) {
      if (!posted.is_buffer && !posted.released) return "an operation has not ended";
    }
    return host_.unrest();
  };
  // Recovery pings never end, but there are gaps between them.
  for (Duration pause = 10ms; pause < 100s; pause = pause * 3 / 2) {
    world.run_for(pause);
    if (unrest().empty()) return;
  }
  require(false, "the node does not come to rest: {}", unrest());
}

void Application::finish() {
  host_.node().stop();
  for (const Posted& posted : posted_) require(posted.released, "memory was never released");
  posted_.clear();
  host_.stop();
}

std::uint32_t choose_size(Script& script) {
  if (script.one_in(8)) return script.any<std::uint16_t>() % 20'000;
  return script.pick({0, 1, 8, 8, 100, 100, 1025, 3976, 3977, 5000, 5000, 9000});
}

Duration choose_pause(Script& script) {
  return script.pick<Duration>({10us, 100us, 1ms, 1ms, 30ms, 30ms, 1100ms, 5s});
}

control::Settings choose_settings(Script& script) {
  return {.discovery = script.one_in(3),
          .retry_count = script.below(3),
          .transaction_timeout = 4,
          .routing = script.one_in(4),
          .tiny_buffers = 2,
          .small_buffers = 2,
          .large_buffers = 2};
}

wire::Header choose_header(Script& script, const Nid& node, const Nid& peer,
                           const std::vector<wire::Header>& heard) {
  using enum wire::MessageType;
  wire::Header header{.destination = {node}, .source = {peer}};
  if (!heard.empty() && script.one_in(3)) {
    const wire::Header& request = heard[heard.size() - 1 - script.below(heard.size()) / 2];
    header.type = (request.type == get) != script.one_in(16) ? reply : ack;
    header.handle = request.handle;
    const std::uint32_t asked = request.type == get ? request.length_bytes : request.payload_bytes;
    const std::uint32_t size = script.one_in(4) ? choose_size(script) : asked;
    (header.type == reply ? header.payload_bytes : header.length_bytes) = size;
  } else {
    header.type = script.pick({put, put, put, get, get, get, ack, reply});
    if (header.type != put || script.one_in(2)) header.handle = {1, script.byte()};
    header.portal = script.mostly({Application::portal, Application::portal, Application::portal,
                                   Application::lazy_portal, wire::ping_portal});
    header.match_bits =
        header.portal == wire::ping_portal ? wire::ping_match_bits : script.mostly({0UL, 1UL});
    header.offset = script.mostly({0U, 0U, 0U, 1U, 99U, 4096U, 0xfffffff8U});
    const bool has_payload = header.type == put || header.type == reply;
    (has_payload ? header.payload_bytes : header.length_bytes) = choose_size(script);
  }
  if (!script.one_in(12)) return header;

  const Nid other = Nid{script.pick({peer.net(), Net{NetType::tcp, 1}, Net{NetType::gni, 0}}),
                        0x0a000100U + script.below(3)};
  ProcessId& end = script.one_in(2) ? header.source : header.destination;
  end.nid = script.pick({other, other, other, node, peer, Nid{}, Nid::loopback()});
  end.pid = script.mostly({lustre_pid, lustre_pid, user_pid_flag | 5, any_pid});
  return header;
}

}  // namespace ulnet::fuzz
