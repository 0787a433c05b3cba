// One stream socket, which carries headers and payloads both ways.
#pragma once

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <deque>
#include <utility>
#include <vector>

#include <ulnet/lnd/endpoint.hpp>

namespace unix_driver {

using namespace ulnet;

class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Descriptor() {
    if (fd_ >= 0) ::close(fd_);
  }
  int get() const { return fd_; }

 private:
  int fd_;
};

class Connection {
 public:
  Connection(Descriptor socket, const ProcessId& peer, lnd::Host& host)
      : socket_(std::move(socket)), peer_(peer), host_(host) {}

  const ProcessId& peer() const { return peer_; }
  // Anything but `ok` asks the owner to call end().
  Errc failure() const { return failure_; }

  void queue(lnd::Send& send) { queue_.push_back(&send); }
  // Each returns whether it moved anything.
  bool write();
  bool read();

  // These ignore what belongs to another connection.
  void resume(const lnd::Receive& receive);
  void abort(lnd::Send& send, bool expired);
  void abort_receive(const lnd::Receive& receive);

  // Gives every send and receive back to the core.
  void end(Errc status, lnd::Health health);

 private:
  bool copy_rest(const lnd::Send& send);
  std::size_t send_pieces(std::span<iovec> pieces);
  std::size_t read_into(std::span<std::byte> room);
  bool read_header();
  bool read_payload();

  Descriptor socket_;
  ProcessId peer_;
  lnd::Host& host_;
  Errc failure_ = Errc::ok;

  std::deque<lnd::Send*> queue_;
  std::size_t written_ = 0;      // Of the first in the queue, with its header.
  std::vector<std::byte> rest_;  // The end of a message that was given back half sent.

  std::array<std::byte, wire::header16_bytes> header_{};
  std::size_t header_read_ = 0, payload_read_ = 0, payload_bytes_ = 0;
  lnd::Receive* receive_ = nullptr;  // Null for a message that is dropped.
  bool held_ = false;
};

}  // namespace unix_driver
