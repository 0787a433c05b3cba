#include "tests/rig/kernel/connection_ids.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>

namespace rig {
namespace {

constexpr unsigned first_free_port = 32768, free_ports = 28000;

bool covers(Endpoint held, Endpoint wanted) {
  return held.port == wanted.port &&
         (held.address == wanted.address || held.address == 0 || wanted.address == 0);
}

// A channel's counter always equals the number of its events.
void count_event(int channel, long system_call) {
  std::uint64_t one = 1;
  ::syscall(system_call, channel, &one, sizeof one);
}

}  // namespace

int ConnectionIds::open_channel() {
  const int fd = own(::eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC)).release();
  channels_[fd];
  return fd;
}

ConnectionId& ConnectionIds::add(int channel) {
  ConnectionId& id = ids_[++last_handle_];
  id.handle = last_handle_;
  id.channel = channel;
  return id;
}

ConnectionId& ConnectionIds::at(std::uint32_t handle) {
  require(ids_.contains(handle), ENOENT);
  return ids_.at(handle);
}

std::vector<std::uint32_t> ConnectionIds::remove(std::uint32_t handle) {
  std::vector<std::uint32_t> requests;
  for (const Queued& unread : withdraw(at(handle))) {
    if (unread.event.id != handle) requests.push_back(unread.event.id);
  }
  ids_.erase(handle);
  return requests;
}

void ConnectionIds::migrate(ConnectionId& id, int channel) {
  const auto unread = withdraw(id);
  id.channel = channel;
  for (const Queued& each : unread) post(id, each.event);
}

std::vector<ConnectionIds::Queued> ConnectionIds::withdraw(const ConnectionId& id) {
  std::vector<Queued> unread;
  std::erase_if(channels_.at(id.channel), [&](const Queued& each) {
    if (each.owner == id.handle) unread.push_back(each);
    return each.owner == id.handle;
  });
  for (std::size_t left = unread.size(); left != 0; --left) count_event(id.channel, SYS_read);
  return unread;
}

// As in Linux, nothing is reported of an incoming connection that has not been accepted.
void ConnectionIds::post(const ConnectionId& owner, rdma_ucm_event_resp event) {
  if (owner.user_handle == 0) return;
  event.uid = owner.user_handle;
  channels_.at(owner.channel).push_back({owner.handle, event});
  count_event(owner.channel, SYS_write);
}

rdma_ucm_event_resp ConnectionIds::take_event(int channel) {
  auto& events = channels_.at(channel);
  require(!events.empty(), EAGAIN);
  const Queued next = events.front();
  events.pop_front();
  count_event(channel, SYS_read);
  ++ids_.at(next.owner).events_read;
  return next.event;
}

void ConnectionIds::bind(ConnectionId& id, Endpoint wanted) {
  if (wanted.port != 0) require(!is_taken(id, wanted), EADDRINUSE);
  for (unsigned tried = 0; wanted.port == 0; ++tried) {
    require(tried < free_ports, EADDRNOTAVAIL);
    wanted.port = first_free_port + (400 * process_ + ports_given_++) % free_ports;
    if (is_taken(id, wanted)) wanted.port = 0;
  }
  id.local = wanted;
}

// Of other processes, only the listeners are seen.
bool ConnectionIds::is_taken(const ConnectionId& id, Endpoint wanted) const {
  return find_listening_process(wanted) != 0 || std::ranges::any_of(ids_, [&](const auto& each) {
           const ConnectionId& other = each.second;
           const bool was_called = other.theirs && !other.is_caller;
           return !was_called && covers(other.local, wanted) &&
                  !(id.shares_port && other.shares_port);
         });
}

// A listener holds a lock on a file that is named for its port and gives its process.
void ConnectionIds::listen(ConnectionId& id) {
  auto file =
      own(::openat(AT_FDCWD, claim_path(id.local).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  struct flock lock {
    F_WRLCK, SEEK_SET, 0, 0, 0
  };
  require(::fcntl(file.get(), F_OFD_SETLK, &lock) == 0, EADDRINUSE);
  file.write(&process_, sizeof process_);
  id.listening_claim = std::move(file);
  id.shares_port = false;
}

unsigned ConnectionIds::find_listening_process(Endpoint endpoint) const {
  for (const Endpoint held : {endpoint, Endpoint{0, endpoint.port}}) {
    const Descriptor file{::openat(AT_FDCWD, claim_path(held).c_str(), O_RDONLY | O_CLOEXEC)};
    struct flock lock {
      F_WRLCK, SEEK_SET, 0, 0, 0
    };
    if (!file || ::fcntl(file.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) continue;
    unsigned process = 0;
    file.read(&process, sizeof process);
    return process;
  }
  return 0;
}

ConnectionId* ConnectionIds::find_listener(Endpoint endpoint) {
  for (auto& [handle, id] : ids_) {
    if (id.state == ConnectionId::State::listening && covers(id.local, endpoint)) return &id;
  }
  return nullptr;
}

std::string ConnectionIds::claim_path(Endpoint endpoint) const {
  return folder_ + "/port-" + std::to_string(endpoint.address) + '-' +
         std::to_string(endpoint.port);
}

}  // namespace rig
