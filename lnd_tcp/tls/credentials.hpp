#pragma once

#include <array>
#include <memory>
#include <mutex>

#include <ulnet/lnd/driver.hpp>

#include "lnd_tcp/settings.hpp"

namespace ulnet::tcp {

struct TlsContext;

// An interface's certificate, key and CAs, which follow their files.
class TlsCredentials {
 public:
  // Fails, naming the file, unless a peer with the same CAs would take them for this NID.
  static Result<std::unique_ptr<TlsCredentials>> load(const TlsSettings& settings, const Nid& nid,
                                                      lnd::InterfaceHost& node);
  // Whether load() would succeed.
  static Result<void> check(const TlsSettings& settings, const Nid& nid);

  // Any thread may call these. Files that have changed are read again, and if they do not pass, the
  // last certificate and key that did stay in use.
  std::shared_ptr<const TlsContext> current();
  std::string expiry();   // Of the certificate that a new connection would show, in UTC.
  std::string problem();  // Why the files did not pass; empty if they did.

 private:
  using Stamp = std::array<std::int64_t, 4>;  // Changes with a file's content.

  TlsCredentials(TlsSettings settings, const Nid& nid, lnd::InterfaceHost& node)
      : settings_(std::move(settings)), nid_(nid), node_(node) {}

  std::array<Stamp, 3> stamps() const;
  Result<void> read_files();

  TlsSettings settings_;
  Nid nid_;
  lnd::InterfaceHost& node_;
  std::mutex mutex_;  // For the rest.
  std::array<Stamp, 3> stamps_{};
  Stamp authorities_in_use_{};
  std::string problem_;
  TimePoint retry_time_ = TimePoint::max();
  std::shared_ptr<const TlsContext> context_;
};

}  // namespace ulnet::tcp
