#include "tests/chaos/board.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

namespace ulnet::chaos {

Board& Board::open(const std::string& path) {
  const int fd = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0 || ::ftruncate(fd, sizeof(Board)) != 0) give_up("cannot open " + path);
  // Populated, so that filling it does not look like a leak.
  void* start =
      ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
  if (start == MAP_FAILED) give_up("cannot map " + path);
  ::close(fd);
  return *static_cast<Board*>(start);
}

void Board::report(Violation kind, std::string_view details) {
  constexpr std::uint64_t most_lines = 10;
  const auto index = static_cast<std::size_t>(kind);
  if (violations[index]++ < most_lines) {
    log_line(fmt::format("VIOLATION, {}: {}", violation_names[index], details));
  }
}

std::uint64_t Board::violation_count() const {
  std::uint64_t sum = 0;
  for (const Count& count : violations) sum += count;
  return sum;
}

void log_line(std::string_view text) {
  // The clock of the script's own lines.
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  fmt::print(stderr, "{:.6f} {}\n", now.count(), text);
}

void give_up(std::string_view why) {
  log_line(why);
  std::_Exit(1);
}

}  // namespace ulnet::chaos
