// What a TLS interface adds to the data path: an engine around the worker's, and a check of
// sources.
#pragma once

#include "lnd_tcp/endpoint/transport.hpp"

namespace ulnet::tcp {

// RFC 8446, section 5.5, allows a key of AES-GCM about 2^24.5 full records, which is 2^38.5 bytes.
inline constexpr std::uint64_t max_bytes_per_key = std::uint64_t{1} << 38;

// Streams must be secure()d. What is written to them is encrypted, and what is read, decrypted.
// One that the kernel encrypts keeps its key, so it is worn at half the limit and fails at the
// limit.
std::unique_ptr<Engine> make_tls_engine(std::unique_ptr<Engine> inner, const Local& local,
                                        std::uint64_t key_limit_bytes = max_bytes_per_key);

// Keeps a peer from sending under another's NID.
lnd::Verdict::Kind screen_source(const Local& local, const Nid& source, const ProcessId& peer);

}  // namespace ulnet::tcp
