// What a TLS interface puts around a worker's engine and host. A plain one has neither.
#pragma once

#include <memory>

#include "lnd_tcp/endpoint/endpoint.hpp"

namespace ulnet::tcp {

// RFC 8446, section 5.5, allows a key of AES-GCM about 2^24.5 full records, which is 2^38.5 bytes.
inline constexpr std::uint64_t max_bytes_per_key = std::uint64_t{1} << 38;

// Streams must be secure()d. What is written to them is encrypted, and what is read, decrypted.
// One that the kernel encrypts keeps its key, so it is worn at half the limit and fails at the
// limit.
std::unique_ptr<Engine> make_tls_engine(std::unique_ptr<Engine> inner, const Local& local,
                                        std::uint64_t key_limit_bytes = max_bytes_per_key);

// Keeps a peer from sending under another's NID.
class SourceCheck final : public lnd::Host {
 public:
  SourceCheck(lnd::Host& host, const Local& local) : host_(host), local_(local) {}
  virtual ~SourceCheck() = default;

  lnd::Verdict arrived(const wire::Header& header, const ProcessId& last_hop,
                       bool direct_get) override;
  void received(lnd::Receive& receive, Errc status) override { host_.received(receive, status); }
  void sent(lnd::Send& send, const lnd::Outcome& outcome) override { host_.sent(send, outcome); }
  void peer_lost(const ProcessId& peer, Errc status, std::string_view why) override {
    host_.peer_lost(peer, status, why);
  }
  void peer_stalled(const ProcessId& peer) override { host_.peer_stalled(peer); }

 private:
  lnd::Host& host_;
  const Local& local_;
};

}  // namespace ulnet::tcp
