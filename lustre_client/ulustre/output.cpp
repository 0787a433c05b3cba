#include "lustre_client/ulustre/output.hpp"

#include <unistd.h>

#include <cerrno>

namespace ulnet::lustre {
namespace {

void print_line(std::string_view text, bool is_passing) {
  static const bool is_terminal = ::isatty(STDERR_FILENO) != 0;
  const std::string line = fmt::format("{}ulustre: {}{}", is_terminal ? "\033[K" : "",
                                       printable(text), is_terminal && is_passing ? '\r' : '\n');
  static_cast<void>(write_all(STDERR_FILENO, std::as_bytes(std::span{line})));
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    shown += code < ' ' || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string{letter};
  }
  return shown;
}

void say(std::string_view text) { print_line(text, false); }

void show_progress(std::string_view text) { print_line(text, true); }

Result<void> write_all(int fd, ByteView bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written < 0) return Error{Errc{errno}, "cannot write: " + errno_text(errno)};
    bytes = bytes.subspan(written);
  }
  return {};
}

}  // namespace ulnet::lustre
