#include "lnd_tcp/system/control_thread.hpp"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <pthread.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <csignal>
#include <future>
#include <map>
#include <thread>

#include <ulnet/support/no_memory.hpp>

#include "lnd_tcp/system/dial.hpp"
#include "lnd_tcp/system/listener.hpp"

namespace ulnet::tcp {
namespace {

class AsioThread final : public ControlThread {
 public:
  AsioThread() {
    // The application's signals are not for a thread of ours, which inherits this mask.
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
    const std::unique_ptr<sigset_t, decltype(restore)> guard{&previous, restore};
    thread_ = std::thread{[this] {
      pthread_setname_np(pthread_self(), "ulnet-tcp");
      const auto keep_running = asio::make_work_guard(io_);
      while (!io_.stopped()) {
        try {
          io_.run();
        } catch (const std::bad_alloc&) {
          // It was a step of a caller's handshake, which has a deadline, or a line of the log.
        }
      }
    }};
  }

  ~AsioThread() override {
    io_.stop();
    thread_.join();
  }

  Result<void> attach(Site& site) override {
    Result<void> result;
    run([&] {
      result = listen(site);
      if (!result) return forget(site);
      sites_.push_back(&site);
      if (site.tls) review_after(site, TlsReview::interval);
      if (const auto following = follow_links(); !following) {
        site.local.node.log(LogLevel::warning, following.error().message());
      }
      site.link_up = site.device.is_running();
      site.local.node.link_changed(site.link_up);
      if (site.binding == DeviceBinding::automatic && site.device.arp_flux &&
          has_other_device(site)) {
        site.local.node.log(
            LogLevel::warning,
            fmt::format("traffic of {} may not keep to {}: another device is on its subnet, and "
                        "the sysctl net.ipv4.conf.all.arp_ignore is 0",
                        site.local.nid, site.device.name));
      }
    });
    return result;
  }

  void detach(Site& site) override {
    run([&] { forget(site); });
  }

  void run(const std::function<void()>& task) override {
    const auto job =
        with_reserve([&] { return std::make_shared<std::packaged_task<void()>>(task); });
    auto done = job->get_future();
    post([job] { (*job)(); });
    done.get();
  }

  void dial(Site& site, unsigned worker, std::uint64_t id, const ProcessId& peer,
            const Hello& offer) override {
    post([this, &site, worker, id, peer, offer] {
      const auto report = [this, &site, worker, id](Connector::Event event) {
        if (event.kind != Connector::Event::stalled) dials_.erase({&site, worker, id});
        event.dial = id;
        site.deliver(worker, std::move(event));
      };
      try {
        const auto dial = std::make_shared<Dial>(io_, site, peer, offer, report);
        dials_[{&site, worker, id}] = dial;
        dial->start(ties_to_device(site, peer.nid));
      } catch (const std::bad_alloc&) {
        report({.peer = peer, .failure = out_of_memory()});
      }
    });
  }

  void cancel(Site& site, unsigned worker, std::uint64_t id) override {
    post([this, key = DialKey{&site, worker, id}] { dials_.erase(key); });
  }

 private:
  using DialKey = std::tuple<const Site*, unsigned, std::uint64_t>;

  void post(const Callback<void()>& task) {
    with_reserve([&] { asio::post(io_, task); });
  }

  Result<void> listen(Site& site) {
    const Settings& settings = site.local.settings;
    if (settings.accept == AcceptPolicy::none) return {};
    for (const auto port : {settings.accept_port, settings.accept_port_bulk}) {
      const Address address = address_of(site.local.nid, port, site.device);
      if (!listeners_.contains(address))
        listeners_.emplace(address, std::make_shared<Listener>(io_, address));
      const auto& listener = listeners_.at(address);
      if (auto added = listener->add(site); !added) return added;
      if (settings.accept_port == settings.accept_port_bulk) break;
    }
    return {};
  }

  void forget(Site& site) {
    std::erase(sites_, &site);
    reviews_.erase(&site);
    std::erase_if(dials_, [&](const auto& dial) { return std::get<0>(dial.first) == &site; });
    for (const auto& [address, listener] : listeners_) listener->remove(site);
    std::erase_if(listeners_, [](const auto& listener) { return listener.second->unused(); });
  }

  void review_after(Site& site, Duration delay) {
    auto& timer = reviews_[&site];
    if (!timer) timer = std::make_shared<asio::steady_timer>(io_);
    timer->expires_after(delay);
    timer->async_wait([this, &site, weak = std::weak_ptr{timer}](const ErrorCode& error) {
      if (error || weak.expired()) return;
      with_reserve([&] { review_after(site, site.review_certificates()); });
    });
  }

  bool has_other_device(const Site& site) const {
    return std::ranges::any_of(sites_, [&](const Site* other) {
      return !other->device.loopback && other->device.name != site.device.name;
    });
  }

  // A lone rail is left to the routing table, and so is traffic that stays on this host.
  bool ties_to_device(const Site& site, const Nid& peer) const {
    if (site.binding != DeviceBinding::automatic) return site.binding == DeviceBinding::always;
    return !site.device.loopback && !site.device.arp_flux &&
           (site.device.shares_subnet || has_other_device(site)) && !is_local_address(peer);
  }

  Result<void> follow_links() {
    if (netlink_.is_open()) return {};
    UniqueFd fd{socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE)};
    sockaddr_nl groups{};
    groups.nl_family = AF_NETLINK;
    groups.nl_groups = RTMGRP_LINK;
    ErrorCode error;
    if (!fd || bind(fd.get(), reinterpret_cast<sockaddr*>(&groups), sizeof groups) != 0 ||
        netlink_.assign(fd.get(), error)) {
      return fail_errno(errno, "cannot follow link state through netlink");
    }
    fd.release();
    await_link_news();
    return {};
  }

  // Any news makes us ask about our own devices, so news that was lost does no harm.
  void await_link_news() {
    netlink_.async_wait(asio::posix::descriptor_base::wait_read, [this](const ErrorCode& error) {
      if (error) return;
      while (recv(netlink_.native_handle(), nullptr, 0, MSG_TRUNC) > 0 || errno == ENOBUFS) {
        errno = 0;
      }
      with_reserve([&] {
        for (Site* site : sites_) {
          const bool up = site->device.is_running();
          if (site->link_up != up) site->local.node.link_changed(up);
          site->link_up = up;
        }
        await_link_news();
      });
    });
  }

  // The first descriptor makes Asio's reactor, which does not check that epoll took its own two.
  // Without them the thread would never wake.
  static asio::posix::stream_descriptor first_descriptor(asio::io_context& io) {
    errno = 0;
    asio::posix::stream_descriptor descriptor{io};
    if (errno == ENOSPC || errno == ENOMEM) {
      throw std::system_error{errno, std::generic_category(), "epoll_ctl"};
    }
    return descriptor;
  }

  asio::io_context io_{1};
  asio::posix::stream_descriptor netlink_ = first_descriptor(io_);
  std::vector<Site*> sites_;
  std::map<Address, std::shared_ptr<Listener>> listeners_;
  std::map<DialKey, std::shared_ptr<Dial>> dials_;
  std::map<const Site*, std::shared_ptr<asio::steady_timer>> reviews_;
  std::thread thread_;
};

}  // namespace

Result<std::shared_ptr<ControlThread>> ControlThread::start() {
  try {
    return std::make_shared<AsioThread>();
  } catch (const std::runtime_error& error) {
    return fail(Errc::limit_reached, "cannot start the TCP control thread: {}", error.what());
  }
}

}  // namespace ulnet::tcp
