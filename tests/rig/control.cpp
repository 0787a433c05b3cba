// rig.hpp's calls.
#include <arpa/inet.h>

#include <stdexcept>

#include "tests/rig/kernel/kernel.hpp"
#include "tests/rig/kernel/site.hpp"
#include "tests/rig/rig.hpp"

namespace rig {
namespace {

// The kernel, for as long as this holds its lock.
class Locked {
 public:
  Kernel* operator->() const { return &kernel_; }

  template <class Action>
  void for_contexts_of(unsigned index, Action action) const {
    for (auto& [fd, context] : kernel_.contexts) {
      if (context.adapter->index == index) action(context);
    }
  }

  template <class Action>
  void for_live_contexts_of(unsigned index, Action action) const {
    for_contexts_of(index, [&](Context& context) {
      if (!context.dead) action(context);
    });
  }

 private:
  Kernel& kernel_ = Kernel::get();
  std::lock_guard<std::mutex> lock_{kernel_.mutex};
};

}  // namespace

std::vector<Device> Device::all(const std::string& model) {
  std::vector<Device> devices;
  const Locked kernel;
  for (const Adapter& adapter : kernel->adapters) {
    if (adapter.model->name == model) devices.push_back(Device{adapter.index});
  }
  return devices;
}

Device Device::at(const std::string& address) {
  const Locked kernel;
  for (const Adapter& adapter : kernel->adapters) {
    if (adapter.has_address(ntohl(::inet_addr(address.c_str())))) return Device{adapter.index};
  }
  throw std::runtime_error{"no device of the rig has the address " + address};
}

std::string Device::name() const {
  return Locked { } -> adapters[index_].name(); }
std::string Device::model() const {
  return Locked { } -> adapters[index_].model->name; }
Counters Device::counters() const {
  return Locked { } -> adapters[index_].counters; }

std::string Device::address(unsigned host) const {
  if (host < 1 || host > 254) throw std::out_of_range{"a device's hosts are 1 to 254"};
  const in_addr address{htonl(Locked {} -> adapters[index_].address(host))};
  char text[INET_ADDRSTRLEN];
  return ::inet_ntop(AF_INET, &address, text, sizeof text);
}

Usage Device::usage() const {
  Usage usage;
  const Locked kernel;
  kernel.for_contexts_of(index_, [&](const Context& context) {
    usage.queue_pairs += context.queue_pairs.size();
    for (const auto& [number, each] : context.queue_pairs) {
      usage.dc_targets += each.dc_role() == DcRole::target;
      usage.dc_initiators += each.dc_role() == DcRole::initiator;
      usage.ring_bytes += each.rings->size_bytes();
    }
    usage.address_handles += context.address_handles.size();
    usage.completion_queues += context.completion_queues.size();
    for (const auto& [handle, queue] : context.completion_queues) {
      usage.wide_completion_queues += queue.ring->entry_bytes() == 128;
      usage.ring_bytes += queue.ring->size_bytes();
    }
    usage.shared_receive_queues += context.shared_queues.size();
    for (const auto& [handle, queue] : context.shared_queues) {
      usage.ring_bytes += queue.ring->size_bytes();
    }
    context.keys.add_to(usage);
  });
  for (const auto& [handle, id] : kernel->ids.all()) {
    usage.connection_ids += id.adapter == &kernel->adapters[index_];
  }
  return usage;
}

std::vector<QueuePairState> Device::queue_pairs() const {
  std::vector<QueuePairState> states;
  Locked{}.for_contexts_of(index_, [&](const Context& context) {
    for (const auto& [number, each] : context.queue_pairs) {
      states.push_back({number, each.attributes, each.rings->ece_options()});
      states.back().attributes.cap = each.sizes;
    }
  });
  return states;
}

void Device::record() {
  Locked { } -> adapters[index_].recording = true; }

std::vector<WorkRequest> Device::take_recorded() {
  return std::exchange(Locked {} -> adapters[index_].recorded, {});
}

void Device::set_paused(bool paused) {
  Locked { } -> adapters[index_].paused = paused; }

void Device::step() {
  const Locked kernel;
  const bool paused = std::exchange(kernel->adapters[index_].paused, false);
  kernel->run_until_idle();
  kernel->adapters[index_].paused = paused;
}

void Device::set_port_up(bool up) {
  const Locked kernel;
  if (std::exchange(kernel->adapters[index_].port_up, up) == up) return;
  kernel.for_live_contexts_of(index_, [&](Context& context) {
    context.async.post({1, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, 0});
  });
}

void Device::remove() {
  const Locked kernel;
  kernel->adapters[index_].present = false;
  kernel.for_live_contexts_of(index_, [](Context& context) {
    context.async.post({0, IBV_EVENT_DEVICE_FATAL, 0});
    context.dead = true;
  });
  kernel->ucma.remove_device(kernel->adapters[index_]);
  kernel->deliver();
}

void Device::restore() {
  const Locked kernel;
  Adapter& adapter = kernel->adapters[index_];
  if (std::exchange(adapter.present, true)) return;
  ++adapter.replacements;
  publish(adapter);
}

void Device::fail_queue_pairs() {
  const Locked kernel;
  kernel.for_live_contexts_of(index_, [&](Context& context) {
    for (auto& [number, queue_pair] : context.queue_pairs) {
      if (queue_pair.state() == IBV_QPS_RESET || queue_pair.state() == IBV_QPS_ERR) continue;
      context.raise(IBV_EVENT_QP_FATAL, queue_pair);
      kernel->completer.enter_error(queue_pair);
    }
  });
}

void Device::fail_completion_queues() {
  Locked{}.for_live_contexts_of(index_, [](Context& context) {
    for (auto& [handle, queue] : context.completion_queues) Completer::fail(context, queue);
  });
}

void set_command_cost(Command command, std::chrono::microseconds cost) {
  Locked { } -> command_costs[command] = cost; }

void set_command_cost(std::chrono::microseconds cost_of_each) {
  for (int each = 0; each <= static_cast<int>(Command::destroy_queue_pair); ++each) {
    set_command_cost(static_cast<Command>(each), cost_of_each);
  }
}

void record_commands() {
  const Locked kernel;
  if (!kernel->recorded_commands) kernel->recorded_commands.emplace();
}

std::vector<IssuedCommand> take_commands() {
  const Locked kernel;
  if (!kernel->recorded_commands) return {};
  return std::exchange(*kernel->recorded_commands, {});
}

void step() {
  Locked { } -> run_until_idle(); }
void set_automatic(bool automatic) {
  Locked { } -> automatic = automatic; }
std::vector<std::string> take_violations() {
  return Locked { } -> violations.take(); }

void reset() {
  for (const Adapter& each : listed_adapters()) {
    for (Device device : Device::all(each.model->name)) {
      device.restore();
      device.set_port_up(true);
    }
  }
  const Locked kernel;
  for (Adapter& adapter : kernel->adapters) {
    adapter = {adapter.index, adapter.model, adapter.replacements};
  }
  kernel->automatic = true;
  kernel->command_costs.clear();
  kernel->recorded_commands.reset();
}

}  // namespace rig
