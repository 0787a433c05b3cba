#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace verbs_test {

// A folder that the driver takes for /sys while this exists.
class Sysfs {
 public:
  Sysfs() { setenv("SYSFS_PATH", root_.c_str(), 1); }
  ~Sysfs() {
    unsetenv("SYSFS_PATH");
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }

  void write(const std::string& path, const std::string& line) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream{root_ / path} << line << '\n';
  }

 private:
  std::filesystem::path root_ =
      std::filesystem::temp_directory_path() / ("ulnet-sysfs-" + std::to_string(getpid()));
};

}  // namespace verbs_test
