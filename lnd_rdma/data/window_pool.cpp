#include "lnd_rdma/data/window_pool.hpp"

#include <algorithm>

namespace ulnet::rdma {
namespace {

constexpr std::size_t min_idle_windows = 4;  // So that even a lone transfer's key recurs seldom.
constexpr unsigned max_window_batch = 64;    // The connector does nothing else meanwhile.

}  // namespace

WindowPool::WindowPool(WorkerQueues& queues, Shared& shared)
    : shared_(shared), worker_(queues.worker()), idle_(max_window_batch) {
  for (Owned<ibv_mw>& window : queues.take_first_windows()) give(std::move(window));
}

bool WindowPool::is_awaited() {
  if (!idle_.empty() || refused_) return false;
  ask_for_more();
  return true;
}

Owned<ibv_mw> WindowPool::take() {
  if (idle_.size() <= min_idle_windows) ask_for_more();
  if (idle_.empty()) return nullptr;
  Owned<ibv_mw> window = std::move(idle_.front());
  idle_.pop_front();
  return window;
}

void WindowPool::give(Owned<ibv_mw> window) {
  // If it stays full, the new one replaces the oldest.
  if (idle_.full()) if_memory_allows([this] { idle_.set_capacity(2 * idle_.capacity()); });
  idle_.push_back(std::move(window));
}

void WindowPool::refill(Windows made) {
  asked_ = false;
  refused_ = made.empty();
  next_batch_ = std::min(2 * next_batch_, max_window_batch);
  for (Owned<ibv_mw>& window : made) give(std::move(window));
}

void WindowPool::ask_for_more() {
  if (!std::exchange(asked_, true)) shared_.ask(request::MakeWindows{worker_, next_batch_});
}

}  // namespace ulnet::rdma
