// A descriptor from which libibverbs reads completion events or asynchronous ones.
#pragma once

#include <fcntl.h>

#include <string>

#include "tests/rig/device/basics.hpp"

namespace rig {

// Each Event begins with the 64-bit handle of the object that it concerns.
template <class Event>
class EventPipe {
 public:
  // Returns the end for the application, which closes it.
  int open() {
    int ends[2];
    require(::pipe2(ends, O_CLOEXEC) == 0, errno);
    Descriptor reader{ends[0]};
    const Descriptor writer{ends[1]};
    // A description of our own never blocks, and as a reader it prevents SIGPIPE.
    const std::string path = "/proc/self/fd/" + std::to_string(reader.get());
    both_ = own(::openat(AT_FDCWD, path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
    return reader.release();
  }

  // Fails if thousands of events lie unread.
  bool post(const Event& event) { return both_.write(&event, sizeof event) == sizeof event; }

  // Takes back an object's unread events, and returns how many there were.
  unsigned withdraw(std::uint64_t handle) {
    std::vector<Event> unread;
    for (Event event; both_.read(&event, sizeof event) == sizeof event;) unread.push_back(event);
    const auto withdrawn = std::erase_if(
        unread, [&](const Event& event) { return load<std::uint64_t>(bytes_of(event)) == handle; });
    for (const Event& event : unread) post(event);
    return withdrawn;
  }

 private:
  Descriptor both_;
};

}  // namespace rig
