#include "tests/rig/device/wire.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdio>

namespace rig {
namespace {

constexpr int stream_type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;

struct Frame {
  Wire::Subject subject;
  std::uint32_t from;
  std::uint32_t head_bytes;
  std::uint32_t payload_bytes;
};

// Named through the folder's descriptor, since a socket's path must be short.
sockaddr_un socket_of(const Descriptor& folder, unsigned process) {
  sockaddr_un address{AF_UNIX, {}};
  std::snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/process-%u",
                folder.get(), process);
  return address;
}

void append(Bytes& to, const Bytes& more) { to.insert(to.end(), more.begin(), more.end()); }

}  // namespace

Wire::Wire(const std::string& folder)
    : folder_(own(::openat(AT_FDCWD, folder.c_str(), O_DIRECTORY | O_CLOEXEC))) {
  // Numbers go round, so that a new process is not taken for one that has just ended.
  const auto starts =
      own(::openat(folder_.get(), "starts", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  starts.write(".", 1);
  const auto earlier = static_cast<unsigned>(::lseek(starts.get(), 0, SEEK_CUR) - 1);
  for (unsigned tried = 0; !claim_; ++tried) {
    require(tried < max_processes, EUSERS);
    process_ = (earlier + tried) % max_processes + 1;
    const std::string name = "claim-" + std::to_string(process_);
    auto file = own(::openat(folder_.get(), name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) claim_ = std::move(file);
  }
  const sockaddr_un address = socket_of(folder_, process_);
  ::unlink(address.sun_path);
  listener_ = own(::socket(AF_UNIX, stream_type, 0));
  const bool listening =
      ::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
      ::listen(listener_.get(), SOMAXCONN) == 0;
  require(listening, errno);
}

Descriptor Wire::connect_to(unsigned process) const {
  Descriptor socket{::socket(AF_UNIX, stream_type, 0)};
  const sockaddr_un address = socket_of(folder_, process);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return Descriptor{};
  }
  return socket;
}

void Wire::send(unsigned to, Subject subject, Bytes head, Bytes payload) {
  if (to == process_) return inbox_.push_back({subject, to, std::move(head), std::move(payload)});
  if (!outgoing_.contains(to)) outgoing_.emplace(to, Stream{connect_to(to)});
  Bytes& buffer = outgoing_.at(to).buffer;
  append(buffer, bytes_of(Frame{subject, process_, static_cast<std::uint32_t>(head.size()),
                                static_cast<std::uint32_t>(payload.size())}));
  append(buffer, head);
  append(buffer, payload);
}

std::optional<Wire::Message> Wire::next() {
  if (inbox_.empty()) return std::nullopt;
  Message message = std::move(inbox_.front());
  inbox_.pop_front();
  return message;
}

void Wire::flush() {
  for (auto& [process, stream] : outgoing_) {
    // Even a send of nothing fails once the peer has closed.
    const long sent = ::syscall(SYS_sendto, stream.socket.get(), stream.buffer.data(),
                                stream.buffer.size(), MSG_NOSIGNAL, nullptr, 0);
    if (sent >= 0) stream.buffer.erase(stream.buffer.begin(), stream.buffer.begin() + sent);
    if (sent < 0 && errno != EAGAIN) stream.broken = true;
  }
}

void Wire::fetch() {
  while (Descriptor socket{
      ::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)}) {
    incoming_.push_back({std::move(socket)});
  }
  incoming_.remove_if([this](Stream& stream) { return !read_from(stream); });
  // Last, so that what a process sent before it ended comes first.
  std::erase_if(outgoing_, [this](const auto& each) {
    if (each.second.broken) inbox_.push_back({Subject::process_gone, each.first});
    return each.second.broken;
  });
}

// Returns whether the stream is still open.
bool Wire::read_from(Stream& stream) {
  Bytes& buffer = stream.buffer;
  std::byte chunk[65536];
  long count = 0;
  while ((count = stream.socket.read(chunk, sizeof chunk)) > 0) {
    buffer.insert(buffer.end(), chunk, chunk + count);
  }
  const bool open = count < 0 && errno == EAGAIN;
  while (buffer.size() >= sizeof(Frame)) {
    const auto frame = load<Frame>(buffer);
    if (buffer.size() < sizeof frame + frame.head_bytes + frame.payload_bytes) break;
    const auto head = buffer.begin() + sizeof frame;
    const auto payload = head + frame.head_bytes;
    const auto end = payload + frame.payload_bytes;
    inbox_.push_back({frame.subject, frame.from, {head, payload}, {payload, end}});
    buffer.erase(buffer.begin(), end);
  }
  return open;
}

std::vector<pollfd> Wire::wake_sources() const {
  std::vector<pollfd> sources{{listener_.get(), POLLIN, 0}};
  for (const Stream& stream : incoming_) sources.push_back({stream.socket.get(), POLLIN, 0});
  for (const auto& [process, stream] : outgoing_) {
    if (!stream.buffer.empty()) sources.push_back({stream.socket.get(), POLLOUT, 0});
  }
  return sources;
}

}  // namespace rig
