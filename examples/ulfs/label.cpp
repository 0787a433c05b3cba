#include "label.hpp"

#include <sys/stat.h>

#include <array>
#include <fstream>
#include <map>
#include <sstream>

#include "files.hpp"
#include "names.hpp"
#include "startup.hpp"

namespace ulfs {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view label_format = "ulfs-label-1";

File open_path(const fs::path& path, int flags) {
  const int fd = ::open(path.c_str(), flags | O_CLOEXEC, 0644);
  return File{fd < 0 ? -errno : fd};
}

// Where the first byte other than 0 lies. A copy of an object may have zeros in place of its holes.
std::optional<std::uint64_t> first_data(const fs::path& object) {
  const File file = open_path(object, O_RDONLY | O_NOFOLLOW);
  std::array<char, 65536> block{};
  for (off_t at = 0; (at = ::lseek(file.fd(), at, SEEK_DATA)) >= 0;) {
    const ssize_t size = ::pread(file.fd(), block.data(), block.size(), at);
    if (size < 0) break;
    const auto found =
        std::string_view{block.data(), static_cast<std::size_t>(size)}.find_first_not_of('\0');
    if (found != std::string_view::npos) return at + found;
    at += size;
  }
  if (errno == ENXIO) return std::nullopt;
  give_up("cannot read " + object.string() + ": " +
          std::strerror(file.error() != 0 ? file.error() : errno));
}

// A directory from before there were labels shows its index: only the first has names, and each has
// its own stripes. Objects vote, since a mount in the wrong order may have misplaced a few.
Label label_from_contents(const fs::path& directory) {
  constexpr unsigned enough_votes = 1000;
  Label label{{0, Label::unused}};
  const auto note = [&](FileId file) {
    label.needed = std::max<std::uint32_t>(label.needed, file.stripe_count());
  };
  std::error_code absent;
  for (const auto& entry : fs::recursive_directory_iterator{directory / "names", absent}) {
    label.seat.index = 0;
    if (fs::is_regular_file(entry.symlink_status())) note(file_of_stub(entry.path()));
  }
  std::map<std::uint64_t, unsigned> votes;
  unsigned most = 0;
  for (const auto& entry : fs::directory_iterator{directory / "objects"}) {
    const FileId file{std::strtoull(entry.path().filename().c_str(), nullptr, 10)};
    if (file.stripe_count() == 0 || !fs::is_regular_file(entry.symlink_status())) continue;
    note(file);
    const auto offset = most < enough_votes ? first_data(entry.path()) : std::nullopt;
    if (offset && ++votes[file.server_of(*offset)] > most) {
      label.seat.index = file.server_of(*offset);
      ++most;
    }
  }
  return label;
}

}  // namespace

LabelFile::LabelFile(fs::path directory) try : directory_(std::move(directory)) {
  const fs::path path = directory_ / "label";
  if (fs::exists(path)) {
    std::ifstream file{path};
    std::string format;
    file >> format >> label_.seat.filesystem >> label_.seat.index >> label_.seated >> label_.needed;
    if (!file || format != label_format || file.get() != '\n') {
      give_up(path.string() + " cannot be read, or is damaged");
    }
  } else if (fs::exists(directory_ / "objects")) {
    label_ = label_from_contents(directory_);
  } else if (const int error = save(label_)) {
    give_up("cannot write " + path.string() + ": " + std::strerror(error));
  }
  // A directory that has a seat and has lost one of these must not serve it as empty.
  if (label_.seat.filesystem != 0) return;
  for (const char* part : {"names", "objects"}) ::mkdir((directory_ / part).c_str(), 0755);
} catch (const fs::filesystem_error& error) {
  give_up(error.what());
}

void LabelFile::serve(ulnet::rpc::Request request) {
  const std::lock_guard lock{mutex_};
  const auto op = static_cast<LabelOp>(request.opcode());
  if (op == LabelOp::read) return request.reply(encode(label_));
  auto wanted = decode<Label>(request.text());
  if (op != LabelOp::write || !wanted || wanted->seat.filesystem == 0 ||
      wanted->seat.index >= wanted->seated ||
      std::max(wanted->seated, wanted->needed) > max_servers) {
    return request.reply({}, EINVAL);
  }
  if (label_.seat.filesystem != 0 && label_.seat != wanted->seat) return request.reply({}, EEXIST);
  wanted->seated = std::max(wanted->seated, label_.seated);
  request.reply({}, save(*wanted));
}

bool LabelFile::admits(ulnet::rpc::Request& request) {
  const std::lock_guard lock{mutex_};
  const auto arguments = decode<Arguments>(request.text());
  if (arguments && label_.seat.filesystem != 0 && arguments->seat == label_.seat) return true;
  if (arguments && !std::exchange(has_complained_, true)) {
    Network::log(ulnet::LogLevel::error, "a mount expects other data than " + directory_.string() +
                                             " has; is the right disk mounted there?");
  }
  request.reply({}, arguments ? EIO : EINVAL);
  return false;
}

// The label is replaced whole or not at all. Returns 0 or an errno.
int LabelFile::save(const Label& label) {
  std::ostringstream line;
  line << label_format << ' ' << label.seat.filesystem << ' ' << label.seat.index << ' '
       << label.seated << ' ' << label.needed << '\n';
  const std::string text = line.str();
  const fs::path draft = directory_ / "label~";
  const File file = open_path(draft, O_WRONLY | O_CREAT | O_TRUNC);
  if (file.error() != 0) return file.error();
  errno = ENOSPC;  // What a short write means.
  if (::write(file.fd(), text.data(), text.size()) != std::ssize(text) || ::fsync(file.fd()) != 0 ||
      ::rename(draft.c_str(), (directory_ / "label").c_str()) != 0 ||
      ::fsync(open_path(directory_, O_RDONLY).fd()) != 0) {
    return errno;
  }
  label_ = label;
  return 0;
}

}  // namespace ulfs
