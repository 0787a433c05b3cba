#include "cluster.hpp"

#include <deque>

#include "startup.hpp"

namespace ulfs {
namespace {

using ulnet::rpc::bytes_of;
using ulnet::rpc::Call;
using ulnet::rpc::Reply;

// Long enough for a server to restart. Until then the library sends the request again as needed,
// on any rail.
template <class Op>
Call patient_call(const ulnet::Nid& server, std::uint32_t portal, Op op) {
  return {.server = server,
          .portal = portal,
          .opcode = static_cast<std::uint32_t>(op),
          .timeout = std::chrono::minutes{2},
          .wait_for_server = true};
}

int status_of(const ulnet::Result<Reply>& reply) {
  if (reply) return reply->status >= 0 && reply->status < 512 ? -reply->status : -EIO;
  Network::log(ulnet::LogLevel::error, "a call failed: " + reply.error().message());
  return -EIO;
}

const char* relative_path(const char* path) { return path[1] == '\0' ? "." : path + 1; }

}  // namespace

FileId Cluster::new_file() const { return {random_number() << 8 | servers_.size()}; }

// The server checks the seat on each request: it may have restarted on another disk.
Arguments Cluster::for_server(std::size_t index, Arguments arguments) const {
  arguments.seat = {filesystem_, index};
  return arguments;
}

bool Cluster::reaches(FileId file) const {
  if (file.stripe_count() != 0 && file.stripe_count() <= servers_.size()) return true;
  Network::log(ulnet::LogLevel::error, "a file is on servers that this mount does not list");
  return false;
}

int Cluster::ask(NameOp op, const char* path, const Arguments& arguments, std::string_view other,
                 std::string* answer) {
  const std::string_view relative = relative_path(path);
  if (std::max(relative.size(), other.size()) >= max_path_bytes) return -ENAMETOOLONG;
  const std::string request =
      encode(for_server(0, arguments)).append(relative).append(1, '\0').append(other);
  char room[listing_bytes];

  Call call = patient_call(servers_[0], names_portal, op);
  call.request = request;
  call.reply = room;
  const auto reply = client_.call(call).get();
  if (reply && answer != nullptr) answer->assign(room, reply->size_bytes);
  return status_of(reply);
}

int Cluster::look_up(const char* path, Attributes& attributes) {
  Cache::Stamp stamp;
  auto found = cache_.find(relative_path(path), client_.session(servers_[0], names_portal), stamp);
  if (!found) {
    std::string answer;
    const Arguments arguments{.flags = stamp.session != 0};
    if (const int status = ask(NameOp::look_up, path, arguments, {}, &answer)) return status;
    found = decode<Attributes>(answer);
    if (answer.size() > sizeof(Attributes)) cache_.keep(relative_path(path), *found, stamp);
  }
  if (found) attributes = *found;
  return found ? 0 : -EIO;
}

bool Cluster::keeps_pages(const char* path) {
  return cache_.reopens(relative_path(path), client_.session(servers_[0], names_portal));
}

int Cluster::tell_objects(ObjectOp op, const Arguments& arguments) {
  if (!reaches(arguments.file)) return -EIO;
  std::deque<Arguments> requests;
  std::vector<ulnet::Pending<Reply>> calls;
  for (std::size_t index = 0; index < arguments.file.stripe_count(); ++index) {
    Call call = patient_call(servers_[index], objects_portal, op);
    call.request = bytes_of(requests.emplace_back(for_server(index, arguments)));
    calls.push_back(client_.call(call));
  }
  // Wait for all, even after a failure: they use `requests`.
  int status = 0;
  for (auto& call : calls) status = std::min(status, status_of(call.get()));
  return status;
}

int Cluster::transfer(ObjectOp op, FileId file, std::uint64_t offset, std::span<char> data) {
  if (!reaches(file)) return -EIO;
  if (offset + data.size() > max_file_bytes) return -EFBIG;
  struct Piece {
    Arguments arguments;
    std::span<char> data;
    std::uint64_t found_bytes = 0;
    std::optional<ulnet::Pending<Reply>> call{};
  };
  std::deque<Piece> pieces;  // A call uses its piece's memory, so pieces must not move.

  while (!data.empty()) {
    const std::size_t size = std::min(data.size(), stripe_bytes - offset % stripe_bytes);
    const std::size_t index = file.server_of(offset);
    Piece& piece = pieces.emplace_back(
        Piece{for_server(index, {.file = file, .offset = offset}), data.first(size)});
    Call call = patient_call(servers_[index], objects_portal, op);
    call.request = bytes_of(piece.arguments);
    if (op == ObjectOp::write) {
      call.bulk_source = piece.data;
    } else {
      call.bulk_sink = piece.data;
      call.reply = bytes_of(piece.found_bytes);
    }
    piece.call = client_.call(call);
    offset += size;
    data = data.subspan(size);
  }

  int status = 0;
  bool met_hole = false;
  for (Piece& piece : pieces) {
    status = std::min(status, status_of(piece.call->get()));
    if (op == ObjectOp::read && piece.found_bytes < piece.data.size()) {
      std::memset(&piece.data[piece.found_bytes], 0, piece.data.size() - piece.found_bytes);
      met_hole = true;
    }
  }
  return status < 0 ? status : met_hole;
}

}  // namespace ulfs
