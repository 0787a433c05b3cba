// The namespace: a real tree of directories and links, in which a regular file is only a stub.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include <ulnet/rpc.hpp>

#include "files.hpp"
#include "protocol.hpp"

namespace ulfs {

// The file that a stub stands for, or none.
FileId file_of_stub(const std::string& path);

// Its system calls block, so it has a thread of its own, and takes one request at a time.
class Names {
 public:
  explicit Names(File root) : root_(std::move(root)) {}

  // Any thread.
  void enqueue(ulnet::rpc::Request request) {
    const std::lock_guard lock{mutex_};
    queue_.push_back(std::move(request));
    filled_.notify_one();
  }

 private:
  void run(const std::stop_token& stop);

  File root_;
  std::mutex mutex_;
  std::condition_variable_any filled_;
  std::deque<ulnet::rpc::Request> queue_;  // The service's max_requests bounds it.
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace ulfs
