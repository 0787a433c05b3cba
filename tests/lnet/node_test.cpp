#include <future>

#include "tests/lnet/lone_node.hpp"

namespace ulnet::test {
namespace {

TEST_CASE_METHOD(LoneNode, "setting a node up wrongly names the cause") {
  CHECK_THAT(Node::create({.workers = 65}).error().message(), Catch::Contains("1 to 64"));
  CHECK_THAT(Node::create({.cpus = {100'000}}).error().message(), Catch::Contains("CPU 100000"));
  CHECK_THAT(node->add_interface({.nid = nid("17@gni")}).error().message(),
             Catch::Contains("no driver for gni"));
  CHECK(node->add_interface({.nid = Nid::loopback()}).code() == Errc::exists);
  CHECK(node->remove_interface(nid("10.0.0.1@tcp")).code() == Errc::not_found);
  CHECK_THAT(node->ping({nid("10.0.0.1@tcp3")}).error().message(),
             Catch::Contains("failed to ping 10.0.0.1@tcp3: no route to tcp3"));
  CHECK(node->nids().empty());
}

TEST_CASE_METHOD(LoneNode, "a handler cannot block, and no handler runs inside its flush") {
  Errc ping = Errc::ok;
  std::size_t events_inside = 1;
  worker.post([&] {
    ping = node->ping({Nid::loopback()}).code();
    must(worker.put({.target = {nid("10.0.0.1@tcp")}, .handler = &results}));
    worker.flush();
    events_inside = results.size();
  });
  settle();
  CHECK(ping == Errc::busy);
  CHECK(events_inside == 0);
  CHECK(results[0].status == Errc::no_route);
}

TEST_CASE_METHOD(LoneNode, "the wait descriptor turns readable for another thread's call") {
  settle();
  pollfd fd{must(worker.wait_fd()), POLLIN, 0};
  REQUIRE(worker.prepare_wait());
  CHECK(::poll(&fd, 1, 0) == 0);
  std::async(std::launch::async, [&] { worker.post([] {}); }).wait();
  CHECK(::poll(&fd, 1, 0) == 1);
  CHECK(worker.progress());
  REQUIRE(worker.prepare_wait());
  CHECK(::poll(&fd, 1, 0) == 0);
}

TEST_CASE_METHOD(LoneNode, "destroying a node releases everything, and refuses more") {
  Errc late = Errc::ok;
  Worker* own = &worker;
  OnEvent repost{[&](const Event&) {
    late = own->put({.target = {Nid::loopback()}, .handler = &results}).code();
  }};
  must(worker.attach({.portal = 3}, {.accept_put = true, .handler = &repost}));
  put(1, {.ack = true, .timeout = Duration::max()});
  start_put(1);
  node.reset();
  CHECK(results.count(Errc::shut_down) == 2);
  CHECK(results.released() == 2);
  CHECK(late == Errc::shut_down);
}

TEST_CASE_METHOD(LoneNode, "stopping frees registered memory for the taking, and ends all tasks") {
  const auto memory = must(node->allocate(100));
  const Fragment fragment = memory.fragment();
  must(worker.attach({.portal = portal},
                     {.fragments = {&fragment, 1}, .accept_put = true, .handler = &arrivals}));
  std::function<void()> again = [&] { worker.post(again); };
  again();
  node->stop();
  CHECK(arrivals.released() == 1);
  CHECK_FALSE(worker.post(again));
  CHECK(node->ping({Nid::loopback()}).code() == Errc::shut_down);
}

TEST_CASE_METHOD(LoneNode, "a blocking call only borrows a worker that another thread will drive") {
  std::atomic<bool> done{false};
  auto driver = std::async(std::launch::async, [&] {
    while (!done) worker.progress(1ms);
  });
  int answered = 0;
  for (int i = 0; i < 20; ++i) answered += node->ping({Nid::loopback()}, {.timeout = 60s}) ? 1 : 0;
  done = true;
  driver.wait();
  CHECK(answered == 20);
}

TEST_CASE_METHOD(LoneNode, "the time in which the application posts is not idle polling") {
  settle();
  const auto before = node->statistics().counters.at("idle_poll_ns");
  start_put(1);
  worker.progress();
  CHECK(node->statistics().counters.at("idle_poll_ns") == before);
}

TEST_CASE_METHOD(LoneNode, "the pool hands out blocks that do not overlap, and takes them back") {
  std::vector<RegisteredMemory> blocks;
  for (const std::size_t size : {1, 64, 65, 4096, 5000, 1 << 20, 2 << 20, (2 << 20) + 1, 4096}) {
    blocks.push_back(must(node->allocate(size)));
    REQUIRE(blocks.back().size() == size);
    CHECK(reinterpret_cast<std::uintptr_t>(blocks.back().data()) % (size < 4096 ? 64 : 4096) == 0);
    std::memset(blocks.back().data(), static_cast<int>(blocks.size()), size);
  }
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    CHECK(same_bytes({blocks[i].bytes().begin(), blocks[i].bytes().end()},
                     Bytes(blocks[i].size(), static_cast<std::byte>(i + 1))));
  }
  const std::byte* last = blocks.back().data();
  blocks.pop_back();
  CHECK(must(node->allocate(3000)).data() == last);
  CHECK(node->allocate(~std::size_t{0}).code() == Errc::invalid_argument);
}

TEST_CASE_METHOD(LoneNode, "registrations may touch, but not overlap") {
  auto middle = must(node->register_memory(&inbox[100], 100));
  CHECK(node->register_memory(&inbox[199], 5).code() == Errc::exists);
  CHECK(node->register_memory(&inbox[50], 51).code() == Errc::exists);
  CHECK(node->register_memory(&inbox[50], 50));
  CHECK(node->register_memory(&inbox[200], 5));
  middle = {};
  CHECK(node->register_memory(&inbox[50], 200));
}

TEST_CASE_METHOD(LoneNode, "device memory is never touched by a driver that cannot carry it") {
  const auto device = must(node->register_dmabuf(must(worker.wait_fd()), 4100, 5000));
  CHECK(reinterpret_cast<std::uintptr_t>(device.data()) % 4096 == 4);
  const Fragment fragment = device.fragment();
  must(worker.put({.target = {Nid::loopback()}, .fragments = {&fragment, 1}, .handler = &results}));
  const BufferId id = must(worker.attach(
      {.portal = portal}, {.fragments = {&fragment, 1}, .accept_put = true, .handler = &arrivals}));
  CHECK_FALSE(put(10));
  CHECK(results[0].status == Errc::not_supported);
  must(worker.unlink(id));
  settle();
}

}  // namespace
}  // namespace ulnet::test
