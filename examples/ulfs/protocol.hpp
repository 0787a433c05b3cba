// What a mount and its servers say to each other. README.md has the design.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ulfs {

static_assert(std::endian::native == std::endian::little, "structs travel as they are in memory");

inline constexpr std::uint32_t names_portal = 10;    // On the first server.
inline constexpr std::uint32_t objects_portal = 11;  // On every server.
inline constexpr std::uint32_t labels_portal = 12;   // On every server.
inline constexpr std::uint32_t revocations_portal =
    13;  // On every mount. It gets copies of NameOps.
inline constexpr std::chrono::seconds mount_patience{
    2};  // A mount that is so long silent has gone.
inline constexpr std::size_t max_leases_per_mount = 1 << 18;
inline constexpr std::uint64_t stripe_bytes = 256 << 10;
inline constexpr std::uint64_t max_file_bytes = std::uint64_t{1} << 40;
inline constexpr std::size_t max_servers = 255;
inline constexpr std::size_t max_path_bytes = 4096;
inline constexpr std::size_t listing_bytes = 32 << 10;

// A reply's status is 0 or an errno. Each comment names the arguments, and then the answer.
enum class NameOp : std::uint32_t {
  look_up,       // path, flags (1 asks for a lease) -> Attributes, and a byte if leased
  list,          // path, offset -> the next offset (8 bytes), then names that each end in NUL
  read_link,     // path -> the target
  create,        // path, mode, file
  make_dir,      // path, mode
  make_link,     // path, other (the target)
  remove,        // path -> the FileId that has lost its name, or none
  remove_dir,    // path
  rename,        // path, other, flags -> the FileId that has lost its name, or none
  set_mode,      // path, mode
  set_times,     // path, times
  set_size,      // path, file, size
  note_written,  // path, file, size: the file is at least this long, and modified now
  sync,          // path
};

enum class ObjectOp : std::uint32_t {
  read,      // file, offset, a bulk sink -> how many bytes there were (8 bytes), or none for 0
  write,     // file, offset, a bulk source
  truncate,  // file, size
  sync,      // file
  remove,    // file
};

enum class LabelOp : std::uint32_t {
  read,   // -> Label
  write,  // Label. It fails with EEXIST if the directory has another seat.
};

// A directory's place in a filesystem. It belongs to the directory, whichever NID serves that.
struct Seat {
  std::uint64_t filesystem = 0;  // Random; 0 while the directory is in none.
  std::uint64_t index = 0;
  friend bool operator==(Seat, Seat) = default;
};

struct Label {
  // In place of the index of a directory that is in no filesystem, and whose data shows none.
  static constexpr std::uint64_t blank = ~0ULL;  // No server had used it.
  static constexpr std::uint64_t unused =
      ~0ULL - 1;  // A server without labels stored nothing in it.

  Seat seat{0, blank};
  std::uint32_t seated = 0;  // How many directories the filesystem has given a seat.
  std::uint32_t needed = 0;  // Over how many the files from before there were labels are spread.
  friend bool operator==(const Label&, const Label&) = default;
};

// Names a regular file's objects, and never changes. The low byte says over how many servers they
// are spread; the rest is random.
struct FileId {
  std::uint64_t value = 0;

  explicit operator bool() const { return value != 0; }
  std::size_t stripe_count() const { return value & 0xff; }
  // Files start on different servers, so that small ones are spread too.
  std::size_t server_of(std::uint64_t offset) const {
    return ((value >> 8) + offset / stripe_bytes) % stripe_count();
  }
  friend bool operator==(FileId, FileId) = default;
};

struct Time {
  std::int64_t seconds = 0, nanoseconds = 0;  // UTIME_NOW and UTIME_OMIT work as usual.
};

// Starts every NameOp and ObjectOp. A NameOp's path, a NUL and its other text follow. A path is
// relative, and the root is ".".
struct Arguments {
  FileId file{};
  std::uint64_t offset = 0, size = 0;
  std::uint32_t mode = 0, flags = 0;
  Time accessed{}, modified{};
  Seat seat{};  // That the client expects. A server with another answers EIO.
};
static_assert(sizeof(Arguments) == 80);
inline constexpr std::size_t max_name_request_bytes = sizeof(Arguments) + 2 * max_path_bytes;

// The paths that a NameOp names.
struct Change {
  Change(NameOp op, std::string_view request) : op(op) {
    const std::string_view texts = request.substr(std::min(sizeof(Arguments), request.size()));
    path = texts.substr(0, texts.find('\0'));
    other = texts.substr(std::min(path.size() + 1, texts.size()));
  }

  // The keys of a std::map by path whose attributes the operation changes.
  template <class Map>
  std::vector<std::string> outdated_in(const Map& map) const {
    std::vector<std::string> keys;
    if (op < NameOp::create || op == NameOp::sync) return keys;
    for (const std::string& name : {path, op == NameOp::rename ? other : path}) {
      const std::size_t slash = name.rfind('/');
      const std::string parent = slash == name.npos ? "." : name.substr(0, slash);
      if (op <= NameOp::rename && map.contains(parent)) keys.push_back(parent);
      if (map.contains(name)) keys.push_back(name);
      for (auto below = map.lower_bound(name + '/');
           op == NameOp::rename && below != map.end() && below->first.starts_with(name + '/');
           ++below) {
        keys.push_back(below->first);
      }
    }
    return keys;
  }

  NameOp op;
  std::string path, other;
};

struct Attributes {
  FileId file{};
  std::uint64_t size = 0;
  std::uint32_t mode = 0, links = 0;
  Time accessed{}, modified{}, changed{};
};
static_assert(sizeof(Attributes) == 72);

template <class T>
std::optional<T> decode(std::string_view bytes) {
  if (bytes.size() < sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

template <class T>
std::string encode(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace ulfs
