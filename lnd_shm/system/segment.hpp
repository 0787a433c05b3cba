#pragma once

#include <memory>

#include <ulnet/result.hpp>

#include "lnd_shm/ring/layout.hpp"

namespace ulnet::shm {

// The memory of one link. It has no name, and ends with the last of its two processes.
class Segment {
 public:
  // Makes one, and sends it over a connected Unix socket.
  static Result<Segment> make_and_send(int socket);
  // Tells the other end why it gets none.
  static void refuse(int socket, std::string_view why);
  // Takes what either of those has sent. Fails with `busy` if nothing has come yet.
  static Result<Segment> receive(int socket);

  Direction& outgoing() const { return is_maker_ ? layout_->from_maker : layout_->to_maker; }
  Direction& incoming() const { return is_maker_ ? layout_->to_maker : layout_->from_maker; }
  std::uint64_t key() const { return key_; }

 private:
  struct Unmap {
    void operator()(Layout* layout) const;
  };

  Segment(Layout* layout, std::uint64_t key, bool is_maker)
      : layout_(layout), key_(key), is_maker_(is_maker) {}
  static Result<Segment> map(int file, std::uint64_t key, bool is_maker);

  std::unique_ptr<Layout, Unmap> layout_;
  std::uint64_t key_;
  bool is_maker_;
};

}  // namespace ulnet::shm
