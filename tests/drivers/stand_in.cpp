// A driver that takes any interface of its net type, and can send nothing. The type is 200, or the
// number in ULNET_TEST_NET_TYPE.
#include <ulnet/version.h>

#include <cstdlib>

#ifdef OTHER_RELEASE
#undef ULNET_VERSION_PATCH
#define ULNET_VERSION_PATCH 999
#endif

#include <ulnet/lnd/module.hpp>

namespace {

using namespace ulnet;

struct MuteEndpoint final : lnd::Endpoint {
  explicit MuteEndpoint(lnd::Host& host) : host(host) {}
  void send(lnd::Send& send) override {
    host.sent(send, {Errc::unreachable, lnd::Health::remote_dropped, true});
  }
  void flush(TimePoint) override {}
  bool poll(TimePoint) override { return false; }
  void resume(lnd::Receive&) override {}
  void abort(lnd::Send&, bool) override {}
  void probe(const ProcessId&) override {}
  void disconnect(const ProcessId&) override {}
  lnd::Wait prepare_wait(TimePoint) override { return {}; }
  int wait_fd() const override { return -1; }
  void close() override {}

  lnd::Host& host;
};

struct MuteInterface final : lnd::Interface {
  Result<std::unique_ptr<lnd::Endpoint>> open_endpoint(unsigned, lnd::Host& host) override {
    return std::make_unique<MuteEndpoint>(host);
  }
  void report(InterfaceStatistics&) const override {}
};

struct MuteDriver final : lnd::Driver {
  NetType net_type() const override {
    const char* number = std::getenv("ULNET_TEST_NET_TYPE");
    return static_cast<NetType>(number != nullptr ? std::atoi(number) : 200);
  }
  std::span<const lnd::Tunable> tunables() const override { return {}; }
  Result<std::unique_ptr<lnd::Interface>> open(const lnd::InterfaceSetup&) override {
    return std::make_unique<MuteInterface>();
  }
};

}  // namespace

ULNET_DRIVER_MODULE(std::make_unique<MuteDriver>())
