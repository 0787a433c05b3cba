// Two connected queue pairs on the first two of with-rig's devices, through the real provider.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <catch2/catch.hpp>

#include "raw_endpoint.hpp"
#include "tests/rig/rig.hpp"

namespace rig_test {

using verbs_test::RawEndpoint;
using verbs_test::send_request;
using verbs_test::write_request;

// The devices run only in rig::step(). Checks at its end that nothing is left over.
struct Bed {
  Bed() {
    rig::reset();
    rig::set_automatic(false);
  }
  ~Bed() {
    CHECK(rig::take_violations() == std::vector<std::string>{});
    CHECK(near.usage() == rig::Usage{});
    CHECK(far.usage() == rig::Usage{});
  }

  rig::Device near = rig::Device::at("198.18.0.1");
  rig::Device far = rig::Device::at("198.18.1.1");
};

struct JoinedPair : Bed {
  static constexpr std::uint16_t port = 18000;

  // `prepare` may change what the endpoints ask for.
  explicit JoinedPair(const std::function<void(JoinedPair&)>& prepare = [](JoinedPair&) {}) {
    prepare(*this);
    server.listen(port);
    client.prepare(far.address(), port);
    client.connect();
    server.await_request();
    server.accept();
    REQUIRE(client.await_event().type == RDMA_CM_EVENT_ESTABLISHED);
    REQUIRE(server.await_event().type == RDMA_CM_EVENT_ESTABLISHED);
  }

  // Posts from the client, and returns the status of its completion.
  ibv_wc_status run(const ibv_send_wr& request, const std::vector<ibv_sge>& entries) {
    REQUIRE(client.post(request, entries) == 0);
    return client.await_completion().status;
  }

  RawEndpoint client{near.address(), rig::step};
  RawEndpoint server{far.address(), rig::step};
};

using Region = std::unique_ptr<ibv_mr, decltype(&ibv_dereg_mr)>;

inline Region register_slot(RawEndpoint& side, std::size_t slot, unsigned access) {
  Region region{ibv_reg_mr(side.domain(), side.slot(slot).data(), side.slot(slot).size(), access),
                ibv_dereg_mr};
  REQUIRE(region != nullptr);
  return region;
}

inline void paint(std::span<std::byte> bytes, int seed) {
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(seed++ % 251 + 1);
}

inline bool same(std::span<const std::byte> one, std::span<const std::byte> other) {
  return std::equal(one.begin(), one.end(), other.begin(), other.end());
}

inline bool is_blank(std::span<const std::byte> bytes) {
  return same(bytes, verbs_test::Bytes(bytes.size()));
}

inline bool is_readable(int fd) {
  pollfd wanted{fd, POLLIN, 0};
  return ::poll(&wanted, 1, 0) == 1;
}

inline ibv_event_type take_async_event(ibv_context* context) {
  REQUIRE(is_readable(context->async_fd));
  ibv_async_event event{};
  REQUIRE(ibv_get_async_event(context, &event) == 0);
  ibv_ack_async_event(&event);
  return event.event_type;
}

inline void expect_violation(const std::string& words) {
  const auto violations = rig::take_violations();
  REQUIRE(violations.size() == 1);
  CHECK_THAT(violations[0], Catch::Contains(words));
}

inline int move_to(RawEndpoint& side, ibv_qp_state state) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  return ibv_modify_qp(side.id()->qp, &attributes, IBV_QP_STATE);
}

}  // namespace rig_test
