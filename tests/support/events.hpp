// Recording events, and driving nodes from the test's own thread.
#pragma once

#include <poll.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <vector>

#include <ulnet/ulnet.hpp>

template <>
struct Catch::StringMaker<ulnet::Errc> {
  static std::string convert(ulnet::Errc code) { return std::string{to_string(code)}; }
};

template <>
struct Catch::StringMaker<ulnet::Nid> {
  static std::string convert(const ulnet::Nid& nid) { return to_string(nid); }
};

namespace ulnet::test {

// The value of a result that must have one.
template <class T>
T must(Result<T> result) {
  if (!result) FAIL(result.error().message());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

inline Nid nid(std::string_view text) { return must(Nid::parse(text)); }

struct Events final : EventHandler {
  void on_event(const Event& event) override { all.push_back(event); }

  std::size_t size() const { return all.size(); }
  const Event& operator[](std::size_t index) const { return all.at(index); }
  std::size_t count(Errc status) const {
    return std::count_if(all.begin(), all.end(), [&](const Event& event) {
      return event.type != EventType::unlink && event.status == status;
    });
  }
  std::size_t released() const {
    return std::count_if(all.begin(), all.end(), [](const Event& event) { return event.released; });
  }

  std::vector<Event> all;
};

// Turns the workers, sleeping on their descriptors as an application's own loop would. The limit
// only ends a test that hangs.
template <class Done>
void drive_until(const std::vector<Worker*>& workers, Done done) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds{60};
  std::vector<pollfd> fds;
  while (!done()) {
    if (std::chrono::steady_clock::now() > limit) FAIL("the nodes made no progress for a minute");
    bool busy = false;
    for (Worker* worker : workers) busy |= worker->progress();
    if (busy || done()) continue;
    fds.clear();
    for (Worker* worker : workers) {
      if (worker->prepare_wait()) fds.push_back({*worker->wait_fd(), POLLIN, 0});
    }
    if (fds.size() == workers.size()) ::poll(fds.data(), fds.size(), 1000);
  }
}

}  // namespace ulnet::test
