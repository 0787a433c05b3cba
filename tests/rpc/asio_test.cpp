#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_future.hpp>

#include <ulnet/asio.hpp>

#include "tests/rpc/tcp_nodes.hpp"

namespace ulnet::test {
namespace {

TEST_CASE("completion tokens run on the application's io_context, which can turn the worker") {
  const bool own_threads = GENERATE(false, true);
  const auto server = tcp_node(1), caller = tcp_node(2, {.own_threads = own_threads});
  const auto service = must(
      rpc::Service::create(*server, {.portal = 9}, [](rpc::Request each) { each.reply({}, 42); }));
  const auto client = must(rpc::Client::create(*caller));
  boost::asio::io_context context;
  const auto executor = context.get_executor();
  std::optional<asio::WorkerLoop> loop;
  if (!own_threads) loop = must(asio::WorkerLoop::start(executor, caller->worker()));

  boost::asio::cancellation_signal stop;
  std::vector<Errc> codes;
  const auto note = [&](Errc code) {
    CHECK(executor.running_in_this_thread());
    codes.push_back(code);
  };
  asio::async_wait(executor,
                   client->call({.server = tcp_nid(1), .portal = 10, .wait_for_server = true}),
                   boost::asio::bind_cancellation_slot(stop.slot(), [&](const auto& result) {
                     note(result.code());
                     loop.reset();
                   }));
  asio::async_wait(executor, client->call({.server = tcp_nid(1), .portal = 9}),
                   [&](Result<rpc::Reply> result) {
                     note(result.code());
                     CHECK(result->status == 42);
                     stop.emit(boost::asio::cancellation_type::terminal);
                   });
  context.run();
  CHECK(codes == std::vector{Errc::ok, Errc::cancelled});

  auto future = asio::async_wait(executor, client->call({}), boost::asio::use_future);
  context.restart();
  context.run();
  CHECK(future.get().code() == Errc::invalid_argument);
}

}  // namespace
}  // namespace ulnet::test
