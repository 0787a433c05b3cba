#include "lnd_tcp/system/control_thread.hpp"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <future>
#include <map>

#include "lnd_tcp/system/dial.hpp"
#include "lnd_tcp/system/listener.hpp"

namespace ulnet::tcp {
namespace {

class AsioThread final : public ControlThread {
 public:
  AsioThread() {
    thread_ = lnd::start_control_thread("ulnet-tcp", [this] {
      const auto keep_running = asio::make_work_guard(io_);
      while (!io_.stopped()) {
        try {
          io_.run();
        } catch (const std::bad_alloc&) {
          // It was a step of a caller's handshake, which has a deadline, or a line of the log.
        }
      }
    });
  }

  ~AsioThread() override {
    io_.stop();
    thread_.join();
  }

  Result<void> attach(Site& site) override {
    Result<void> result;
    run([&] {
      choose_binding(site);
      result = listen(site);
      if (!result) return forget(site);
      sites_.push_back(&site);
      if (site.tls) review_after(site, TlsReview::interval);
      if (const auto following = follow_links(); !following) {
        site.local.node.log(LogLevel::warning, following.error().message());
      }
      site.link_up = site.device.is_running();
      site.local.node.link_changed(site.link_up);
      if (!site.bind_device && site.device.arp_flux && has_other_device(site)) {
        site.local.log(LogLevel::warning,
                       "may not keep its traffic to {}: another device is on its subnet, and the "
                       "sysctl net.ipv4.conf.all.arp_ignore is 0",
                       site.device.name);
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

  void dial(Site& site, std::uint64_t id, const ProcessId& peer, const Hello& offer) override {
    post([this, &site, id, peer, offer] {
      const auto report = [this, &site, id](Connector::Event event) {
        if (event.kind != Connector::Event::stalled) dials_.erase({&site, id});
        event.dial = id;
        site.deliver(std::move(event));
      };
      try {
        if (!site.own_port && site.local.settings.goes_by_high_port()) choose_own_port(site);
        const auto dial = std::make_shared<Dial>(io_, site, peer, offer, report);
        dials_[{&site, id}] = dial;
        dial->start(ties_to_device(site, peer.nid));
      } catch (const std::bad_alloc&) {
        report({.peer = peer, .failure = out_of_memory()});
      }
    });
  }

  void cancel(Site& site, std::uint64_t id) override {
    post([this, key = DialKey{&site, id}] { dials_.erase(key); });
  }

 private:
  using DialKey = std::pair<const Site*, std::uint64_t>;

  // Interfaces share one port, so that a client has one PID on all rails. Those with the same NID
  // belong to different nodes, and may not.
  void choose_own_port(Site& site) {
    for (const Site* other : sites_) {
      const auto is_twin = [&](const Site* each) {
        return each->own_port == other->own_port && each->local.nid == site.local.nid;
      };
      if (!site.own_port && std::ranges::none_of(sites_, is_twin)) site.own_port = other->own_port;
    }
    if (site.own_port) return;
    if (auto held = hold_port()) site.own_port = std::make_shared<UniqueFd>(*std::move(held));
  }

  static void choose_binding(Site& site) {
    if (site.bind_device || site.device.loopback) return;
    const auto tied = open_socket(site.local.nid, site.local.settings, site.device.name);
    if (tied.code() != errc_from_errno(EPERM)) return;
    site.bind_device = false;
    site.local.log(LogLevel::info, "leaves its sockets to the routing table: {}",
                   tied.error().message());
  }

  void post(const Callback<void()>& task) {
    with_reserve([&] { asio::post(io_, task); });
  }

  Result<void> listen(Site& site) {
    const Settings& settings = site.local.settings;
    if (settings.accept == AcceptPolicy::none) return {};
    for (const auto port : {settings.accept_port, settings.accept_port_bulk}) {
      const Address address{*Nid::from_address({NetType::tcp, 0}, site.local.nid.address()), port};
      auto& listener =
          listeners_.try_emplace(address, std::make_shared<Listener>(io_, address)).first->second;
      if (auto added = listener->add(site); !added) return added;
      if (settings.accept_port == settings.accept_port_bulk) break;
    }
    return {};
  }

  void forget(Site& site) {
    std::erase(sites_, &site);
    reviews_.erase(&site);
    std::erase_if(dials_, [&](const auto& dial) { return dial.first.first == &site; });
    for (const auto& [address, listener] : listeners_) listener->remove(site);
    std::erase_if(listeners_, [](const auto& listener) { return listener.second->unused(); });
  }

  void review_after(Site& site, Duration delay) {
    auto& timer = reviews_[&site];
    if (!timer) timer = std::make_shared<asio::steady_timer>(io_);
    timer->expires_after(delay);
    timer->async_wait([this, &site, weak = std::weak_ptr{timer}](const ErrorCode& error) {
      if (error || weak.expired()) return;
      with_reserve([&] { review_after(site, review_certificates(site)); });
    });
  }

  // Tells the workers of certificates that have been revoked, have expired or have been renewed.
  static Duration review_certificates(Site& site) {
    return site.tls_review.run(
        site.tls->current(), [&](const ProcessId& peer, const std::string& problem) {
          const auto kind = problem.empty() ? Connector::Event::worn : Connector::Event::distrusted;
          // To the core it is a lost connection: the peer may have a better certificate by now.
          for (unsigned worker = 0; worker < site.local.events.size(); ++worker) {
            site.local.post(worker, {.kind = kind, .peer = peer, .failure = {.why = problem}});
          }
        });
  }

  bool has_other_device(const Site& site) const {
    return std::ranges::any_of(sites_, [&](const Site* other) {
      return !other->device.loopback && other->device.name != site.device.name;
    });
  }

  // A lone rail is left to the routing table, and so is traffic that stays on this host.
  bool ties_to_device(const Site& site, const Nid& peer) const {
    if (site.bind_device) return *site.bind_device;
    return !site.device.loopback && !site.device.arp_flux &&
           (site.device.shares_subnet || has_other_device(site)) && !is_local_address(peer);
  }

  Result<void> follow_links() {
    if (netlink_.is_open()) return {};
    UniqueFd fd{socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE)};
    sockaddr_nl groups{AF_NETLINK, 0, 0, RTMGRP_LINK};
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
