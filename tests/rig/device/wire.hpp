// Carries messages between the processes under one with-rig, and from a process to itself, in order
// and without loss. Nothing here blocks.
#pragma once

#include <poll.h>

#include <deque>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "tests/rig/device/basics.hpp"

namespace rig {

class Wire {
 public:
  // Processes are numbered from 1. The number is part of each queue pair's, which has 20 bits.
  static constexpr unsigned max_processes = 63;
  static constexpr unsigned queue_pair_bits = 14;

  enum class Subject : std::uint32_t { request, answer, connection, process_gone };

  struct Message {
    Subject subject;
    unsigned from;
    Bytes head{};
    Bytes payload{};
  };

  explicit Wire(const std::string& folder);

  unsigned process() const { return process_; }
  // If the process does not exist or ends, a message `process_gone` comes from it.
  void send(unsigned to, Subject subject, Bytes head, Bytes payload = {});
  std::optional<Message> next();
  // These two move what they can to other processes, and from them.
  void flush();
  void fetch();
  // What to sleep on until one of those two has work.
  std::vector<pollfd> wake_sources() const;

 private:
  struct Stream {
    Descriptor socket;
    Bytes buffer{};
    bool broken = false;
  };

  Descriptor connect_to(unsigned process) const;
  bool read_from(Stream& stream);

  Descriptor folder_;
  unsigned process_ = 0;
  Descriptor claim_;  // Locked for as long as the process has its number.
  Descriptor listener_;
  std::map<unsigned, Stream> outgoing_;
  std::list<Stream> incoming_;
  std::deque<Message> inbox_;
};

}  // namespace rig
