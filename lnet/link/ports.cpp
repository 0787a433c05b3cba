#include "lnet/link/ports.hpp"

namespace ulnet::core {

void Ports::follow_interfaces() {
  const auto& interfaces = copy_.interfaces;
  for (std::size_t i = open_.size(); i-- != 0;) {
    if (std::ranges::count(interfaces, &open_[i]->local) == 0) close(*open_[i]);
  }
  for (LocalNi* local : interfaces) {
    Port& port = *local->ports[loop_.index];
    const int distance = with_reserve(
        [&] { return loop_.runtime.environment.numa_distance(local->numa_node.get()); });
    port.numa_distance = std::max(distance, static_cast<int>(copy_.settings.numa_range));
    std::unique_lock lock{network_.mutex};
    if (port.is_open() || !local->active || loop_.runtime.is_stopping()) continue;
    ++local->open_ports;  // Keeps the driver from being destroyed.
    lnd::Interface& driver = *local->driver;
    lock.unlock();
    open(port, driver);
  }
}

void Ports::open(Port& port, lnd::Interface& driver) {
  Result<std::unique_ptr<lnd::Endpoint>> endpoint = Errc::no_memory;
  if_memory_allows([&] {
    open_.reserve(open_.size() + 1);
    polled_.reserve(polled_.size() + 1);
    if (!port.host) port.host = owner_.make_host(port);
    endpoint = driver.open_endpoint(loop_.index, *port.host);
  });
  if (endpoint) {
    port.endpoint = std::move(*endpoint);
    loop_.sleeper.watch(port.endpoint->wait_fd());
    open_.push_back(&port);
    if (port.loopback == nullptr) polled_.push_back(&port);
    return;
  }
  if_memory_allows([&] {
    loop_.runtime.log(LogLevel::error, "{} cannot be used by worker {}: {}", port.local.nid,
                      loop_.index, endpoint.error().message());
  });
  close(port);
  const std::lock_guard lock{network_.mutex};
  if (std::exchange(network_.reopening_ports, true)) return;
  network_.schedule(std::chrono::seconds{1}, [&network = network_] {
    network.reopening_ports = false;
    network.publish();
  });
}

void Ports::close(Port& port) {
  if (const auto endpoint = std::move(port.endpoint)) {
    std::erase(open_, &port);
    std::erase(polled_, &port);
    loop_.sleeper.unwatch(endpoint->wait_fd());
    endpoint->close();
  }
  {
    const std::lock_guard lock{network_.mutex};
    for (Link& link : port.local.links) {
      const std::uint64_t bit = std::uint64_t{1} << loop_.index;
      if ((link.bulk_workers.fetch_and(~bit) & bit) != 0)
        link.part_of(loop_.index).offers_bulk = false;
      if (link.worker != loop_.index) continue;
      ++link.epoch;
      if (!loop_.runtime.is_stopping()) owner_.end_operations_soon(link);
    }
    --port.local.open_ports;
  }
  ++network_.losses;
  network_.changed.notify_all();
}

void Ports::restart(Port& port) {
  close(port);
  copy_.outdate();
  loop_.wake();
  loop_.runtime.log(LogLevel::error,
                    "{} ran out of memory on worker {}, and dropped its connections there",
                    port.local.nid, loop_.index);
}

void Ports::close_all() {
  while (!open_.empty()) close(*open_.back());
}

lnd::Wait Ports::prepare_wait() {
  lnd::Wait wait;
  for (Port* port : polled_) {
    lnd::Wait own;
    const bool open =
        call(*port, [&](lnd::Endpoint& driver) { own = driver.prepare_wait(loop_.now()); });
    if (!open || own.busy) return {.busy = true};
    wait.deadline = std::min(wait.deadline, own.deadline);
  }
  return wait;
}

bool Ports::sleep_in_driver(TimePoint deadline) {
  bool slept = polled_.size() == 1;  // A driver that fails has ended the wait too.
  if (slept) {
    call(*polled_[0],
         [&](lnd::Endpoint& driver) { slept = driver.sleep(loop_.sleeper.bell(), deadline); });
  }
  return slept;
}

}  // namespace ulnet::core
