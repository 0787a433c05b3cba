// Misuses of a device. Each goes to a file at once, so that with-rig finds it however the process
// ends.
#pragma once

#include <fcntl.h>

#include <string>

#include "tests/rig/device/basics.hpp"

namespace rig {

class Violations {
 public:
  explicit Violations(const std::string& folder)
      : path_(folder + "/violations-" + std::to_string(::getpid())) {}

  void add(const std::string& text) {
    const Descriptor file{
        ::openat(AT_FDCWD, path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)};
    const std::string line = text + '\n';
    file.write(line.data(), line.size());
    untaken_.push_back(text);
  }

  std::vector<std::string> take() {
    ::unlink(path_.c_str());
    return std::exchange(untaken_, {});
  }

 private:
  std::string path_;
  std::vector<std::string> untaken_;
};

}  // namespace rig
