// The driver's own memory that a provider touches: frames on their way out and in, and staging.
#pragma once

#include <deque>
#include <vector>

#include <ulnet/lnd/endpoint.hpp>
#include <ulnet/support/pages.hpp>
#include <ulnet/support/queue.hpp>

#include "lnd_ofi/data/frame.hpp"
#include "lnd_ofi/fabric/fabric.hpp"

namespace ulnet::ofi {

class Connection;

// What a completion points at.
struct Operation {
  enum Kind : std::uint8_t { send, receive, read };

  explicit Operation(Kind its_kind) : kind(its_kind) {}

  fi_context2 context{};  // The provider's, while it has the operation.
  Kind kind;
  bool posted = false;
  Connection* connection = nullptr;
};

// The memory of a number of frames.
struct Slab {
  explicit Slab(std::size_t frames);

  std::byte* frame(std::size_t index) const { return pages.data() + index * stride_bytes; }
  // A Fabric that has been reopened has to register it again.
  Result<void> register_with(Fabric& fabric) {
    if (registration || !fabric.needs_descriptors()) return {};
    return fabric.register_local(registration, pages.bytes());
  }

  // Not a power of two, or the frames' first bytes would all share a few sets of the cache.
  static constexpr std::size_t stride_bytes = max_frame_bytes + 192;
  Pages pages;
  Registration registration;
};

// A frame that is being filled, or that its receiver has yet to acknowledge.
struct Frame : Operation {
  Frame(Slab& its_slab, std::byte* memory) : Operation(send), slab(its_slab), data(memory) {}

  std::byte* grow(std::size_t bytes) { return data + std::exchange(size, size + bytes); }
  template <class Field>
  void append(const Field& field) {
    std::memcpy(grow(sizeof field), &field, sizeof field);
  }

  Slab& slab;
  std::byte* data;
  std::size_t size = 0;
  std::uint32_t number = 0;
  bool wants_ack = false, has_left = false;
  lnd::Send* gathered = nullptr;  // Its payload follows the frame's own bytes.
  Queue<lnd::Send> copied;        // These complete when the frame leaves.
  TimePoint made_at;
  ListHook hook;
};

class FramePool {
 public:
  Frame& take() {
    if (free_.empty()) grow();
    Frame& frame = free_.front();
    free_.pop_front();
    frame.size = sizeof(FrameHeader);
    frame.wants_ack = frame.has_left = false;
    return frame;
  }
  void give_back(Frame& frame) {
    frame.hook.unlink();
    free_.push_front(frame);
  }

 private:
  void grow();

  std::deque<Slab> slabs_;
  std::deque<Frame> frames_;
  List<Frame, &Frame::hook> free_;
};

// The buffers into which the frames of all peers arrive.
class ReceiveBuffers {
 public:
  struct Buffer : Operation {
    explicit Buffer(std::byte* memory) : Operation(receive), data(memory) {}
    std::byte* data;
  };

  explicit ReceiveBuffers(const Provider& provider);

  // For a Fabric that has just been opened.
  Result<void> post_all(Fabric& fabric);
  void give_back(Buffer& buffer) { spent_.push_back(&buffer); }
  bool has_spent() const { return !spent_.empty(); }
  // Those that the provider refuses are left for the next call.
  void post_spent(Fabric& fabric);

 private:
  std::size_t frame_bytes_, count_;
  Slab slab_;
  std::vector<Buffer> buffers_;
  std::vector<Buffer*> spent_;
};

// Room for the largest payload, for one that has too many pieces to be read in place.
class StagingPool {
 public:
  StagingPool() { spare_.reserve(max_spare); }

  Pages take();
  // Leaves `pages` empty. It may be empty already.
  void give_back(Pages& pages);

 private:
  static constexpr std::size_t max_spare = 32;
  std::vector<Pages> spare_;
};

// The first bytes of a payload that are adjacent in memory.
std::span<std::byte> first_run(const lnd::Payload& payload);
std::size_t count_runs(lnd::Payload payload);

}  // namespace ulnet::ofi
