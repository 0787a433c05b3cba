#pragma once

#include <algorithm>
#include <atomic>

#include <ulnet/portals.hpp>
#include <ulnet/support/counter.hpp>

namespace ulnet::core {

// How much work a link has before it, and how fast it has lately been. Any worker may call it. It
// is kept only for operations that had a choice of paths.
class LinkLoad {
 public:
  // What a message costs beside its payload.
  static constexpr std::int64_t bytes_per_message = 16 << 10;

  // Returns the bytes that are now unfinished.
  std::int64_t add(std::int64_t bytes) {
    return unfinished_bytes_.fetch_add(bytes, std::memory_order_relaxed) + bytes;
  }
  std::int64_t unfinished_bytes() const {
    return unfinished_bytes_.load(std::memory_order_relaxed);
  }

  // An operation took this long, with so many bytes unfinished at its start. Only two slow samples
  // in a row count, since one may have waited for something else than the link. They must not
  // overlap in time, because one pause of the host delays all that is in flight.
  void add_sample(std::int64_t bytes, Duration took, TimePoint now) {
    const std::int64_t sample = std::max<std::int64_t>(1, took.count() * 1024 / bytes);
    if (now - took >= last_sample_at_.get()) {
      ns_per_kib_.set(std::min(sample, last_sample_.get()));
      last_sample_.set(sample);
      last_sample_at_.set(now);
    } else if (sample < ns_per_kib_.get()) {
      ns_per_kib_.set(sample);
    }
    believed_until_.set(took < least_telling_time
                            ? now
                            : now + std::min<Duration>(took * patience, longest_belief));
  }
  // 0 if unknown.
  std::int64_t ns_per_kib() const { return ns_per_kib_.get(); }

  // How many times slower this link is than the fastest. Small differences are noise.
  std::int64_t slowness(std::int64_t fastest_ns_per_kib, TimePoint now) const {
    const std::int64_t ratio = ns_per_kib() / fastest_ns_per_kib;
    return ratio >= 4 && now < believed_until_.get() ? std::min<std::int64_t>(ratio, 1 << 20) : 1;
  }

  // Nothing is unfinished on the link, and no sample says that it is slow.
  bool is_idle(TimePoint now) const {
    return unfinished_bytes() == 0 && now >= believed_until_.get();
  }

 private:
  // A slow link is tried again after so many times what it last took, so trying costs about 5%.
  static constexpr int patience = 20;
  static constexpr std::chrono::seconds longest_belief{60};
  // A busy host can delay any message for less.
  static constexpr std::chrono::milliseconds least_telling_time{25};

  std::atomic<std::int64_t> unfinished_bytes_{0};
  Published<std::int64_t> ns_per_kib_, last_sample_;
  Published<TimePoint> last_sample_at_, believed_until_;
};

}  // namespace ulnet::core
