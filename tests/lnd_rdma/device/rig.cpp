#include "rig.hpp"

#include <thread>

#include <ulnet/control/control.hpp>

#include "lnd_rdma/driver.hpp"

namespace verbs_test {

using ulnet::test::must;

void Tracker::on_event(const ulnet::Event& event) {
  if (event.type != ulnet::EventType::unlink) {
    ++results;
    result = event;
  }
  if (event.released) ++releases;
}

Station::Station(const std::string& address, unsigned workers)
    : nid_(must(ulnet::Nid::parse(address + "@o2ib"))) {
  node_ = must(ulnet::Node::create({.drivers = {ulnet::rdma::make_driver()},
                                    .workers = workers,
                                    .own_threads = false,
                                    .log = [this](ulnet::LogLevel, std::string_view text) {
                                      const std::lock_guard lock(log_mutex_);
                                      log_.append(text).push_back('\n');
                                    }}));
  // The core's pushes, recovery pings and resends would blur what the tests count.
  auto& control = ulnet::control::Control::of(*node_);
  auto settings = control.settings();
  settings.discovery = 0;
  settings.retry_count = 0;
  settings.health_sensitivity = 0;
  REQUIRE(control.set_settings(settings).code() == Errc::ok);
}

ulnet::Result<void> Station::start(Tunables tunables) {
  tunables.emplace("service", std::to_string(service_port));
  return node_->add_interface({.nid = nid_, .tunables = tunables});
}

bool Station::progress() {
  if (stands_still) return false;
  bool worked = false;
  for (unsigned index = 0; index < node_->worker_count(); ++index) {
    worked |= node_->worker(index).progress();
  }
  return worked;
}

std::span<std::byte> Station::pool_memory(size_t size) {
  return registered_.emplace_back(must(node_->allocate(size))).bytes().first(size);
}

std::span<std::byte> Station::application_memory(size_t size) {
  const auto memory = unregistered_memory(size);
  registered_.push_back(must(node_->register_memory(memory.data(), size)));
  return memory;
}

// At an odd address, and never adjacent to other memory of the test.
std::span<std::byte> Station::unregistered_memory(size_t size) {
  return std::span(heap_.emplace_back(size + 2)).subspan(1, size);
}

uint64_t Station::counted(const std::string& name) const {
  const auto marked = marked_.find(name);
  return interface().counters.at(name) - (marked == marked_.end() ? 0 : marked->second);
}

std::string Station::log() const {
  const std::lock_guard lock(log_mutex_);
  return log_;
}

Station& Rig::add_at(size_t address_index, const Tunables& tunables) {
  Station& station = add_unstarted(address_index);
  if (const auto started = station.start(tunables); !started) FAIL(started.error().message());
  turn();
  return station;
}

void Rig::turn() {
  bed.step();
  for (Station& station : stations_) station.progress();
}

void Rig::until(const std::string& what, const std::function<bool()>& done) {
  try {
    wait_until(what, [&] {
      turn();
      return done();
    });
  } catch (const std::runtime_error& error) {
    for (const Station& station : stations_) UNSCOPED_INFO(station.log());
    FAIL(error.what());
  }
}

void Rig::settle() {
  for (int idle_turns = 0; idle_turns < 10; ++idle_turns) {
    bed.step();
    for (Station& station : stations_) {
      if (station.progress()) idle_turns = 0;
    }
    std::this_thread::yield();
  }
}

Errc Rig::finish(Tracker& tracker) {
  until("a release", [&] { return tracker.releases != 0; });
  CHECK(tracker.results == 1);
  CHECK(tracker.releases == 1);
  if (tracker.result.status != Errc::ok) {
    for (const Station& station : stations_) UNSCOPED_INFO(station.log());
  }
  return tracker.result.status;
}

Tracker& Rig::attach(Station& at, uint64_t match_bits, const Fragments& memory, int threshold) {
  Tracker& tracker = trackers_.emplace_back();
  must(
      at.worker().attach({.portal = test_portal, .match_bits = match_bits}, {.fragments = memory,
                                                                             .accept_put = true,
                                                                             .accept_get = true,
                                                                             .remote_offset = true,
                                                                             .threshold = threshold,
                                                                             .handler = &tracker}));
  return tracker;
}

Tracker& Rig::put(Station& from, const Target& to, uint64_t match_bits, const Fragments& data,
                  bool ack) {
  Tracker& tracker = trackers_.emplace_back();
  must(from.worker().put({.target = to,
                          .portal = test_portal,
                          .match_bits = match_bits,
                          .fragments = data,
                          .ack = ack,
                          .timeout = timeout,
                          .handler = &tracker}));
  return tracker;
}

Tracker& Rig::get(Station& from, const Target& to, uint64_t match_bits, const Fragments& sink) {
  Tracker& tracker = trackers_.emplace_back();
  must(from.worker().get({.target = to,
                          .portal = test_portal,
                          .match_bits = match_bits,
                          .fragments = sink,
                          .exact_size = true,
                          .timeout = timeout,
                          .handler = &tracker}));
  return tracker;
}

void Rig::move(Verb verb, Station& source, const Fragments& data, Station& sink,
               const Fragments& room) {
  const uint64_t bits = next_match_bits_++;
  fill(data, bits);
  Tracker& buffer = verb == Verb::put ? attach(sink, bits, room) : attach(source, bits, data);
  Tracker& operation =
      verb == Verb::put ? put(source, sink.nid(), bits, data) : get(sink, source.nid(), bits, room);
  REQUIRE(finish(operation) == Errc::ok);
  REQUIRE(finish(buffer) == Errc::ok);
  const Bytes sent = contents(data);
  const bool arrived_intact = contents(room) == sent;
  CHECK(arrived_intact);
  CHECK(operation.result.size_bytes == sent.size());
}

void Rig::connect(Station& initiator, Station& acceptor) {
  move(Verb::put, initiator, {}, acceptor, {});
  move(Verb::put, acceptor, {}, initiator, {});
  settle();
  initiator.mark();
  acceptor.mark();
}

void Rig::await_recovery(Station& from, Station& to) {
  const uint64_t bits = next_match_bits_++;
  attach(to, bits, {}, ulnet::unlimited);
  until("traffic resume", [&] {
    Tracker& tracker = trackers_.emplace_back();
    const auto posted = from.worker().put({.target = {to.nid()},
                                           .portal = test_portal,
                                           .match_bits = bits,
                                           .ack = true,
                                           .timeout = std::chrono::seconds{5},
                                           .handler = &tracker});
    return posted && finish(tracker) == Errc::ok;
  });
}

Fragments scatter(std::span<std::byte> memory, size_t size, size_t count, size_t gap) {
  REQUIRE(size + (count - 1) * gap <= memory.size());
  Fragments fragments;
  for (size_t i = 0; i < count; ++i) {
    const size_t start = size * i / count;
    fragments.push_back({memory.data() + start + i * gap, size * (i + 1) / count - start});
  }
  return fragments;
}

Bytes contents(const Fragments& fragments) {
  Bytes bytes;
  for (const Fragment& fragment : fragments) {
    const auto* start = static_cast<const std::byte*>(fragment.data);
    bytes.insert(bytes.end(), start, start + fragment.size);
  }
  return bytes;
}

void fill(const Fragments& fragments, uint64_t seed) {
  size_t size = 0;
  for (const Fragment& fragment : fragments) size += fragment.size;
  const Bytes bytes = pattern(size, seed);
  const std::byte* next = bytes.data();
  for (const Fragment& fragment : fragments) {
    std::copy_n(next, fragment.size, static_cast<std::byte*>(fragment.data));
    next += fragment.size;
  }
}

}  // namespace verbs_test
