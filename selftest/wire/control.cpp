#include "selftest/wire/control.hpp"

#include "selftest/wire/json.hpp"
#include "selftest/wire/relay.hpp"

namespace ulnet::selftest {

BOOST_DESCRIBE_STRUCT(Usage, (),
                      (wall_ns, user_ns, system_ns, idle_poll_ns, cycles, instructions,
                       counted_user_only, machine_ns, machine_softirq_ns, counters))

namespace relay {

BOOST_DESCRIBE_STRUCT(Question, (), (node, lst_message, lst_bulk, verb, id, argument))
BOOST_DESCRIBE_STRUCT(Answer, (), (status, text, lst_message))
BOOST_DESCRIBE_STRUCT(Request, (), (serve, look_up, questions, timeout_seconds))
BOOST_DESCRIBE_STRUCT(Interface, (), (nid, tunables))
BOOST_DESCRIBE_STRUCT(Peer, (), (reachable, nids))
BOOST_DESCRIBE_STRUCT(Reply, (), (interfaces, workers, peers, answers))

}  // namespace relay

namespace control {

BOOST_DESCRIBE_STRUCT(RouteInfo, (), (net, gateway, router, up, why_down, far_nids))
BOOST_DESCRIBE_STRUCT(Routes, (), (routes))
BOOST_DESCRIBE_STRUCT(RouterUsage, (), (forwarded_bytes, cpu_ns, idle_poll_ns))
BOOST_DESCRIBE_STRUCT(InterfaceInfo, (), (nid, device, properties, link_down))
BOOST_DESCRIBE_STRUCT(NodeInfo, (), (host, machine, interfaces))
BOOST_DESCRIBE_STRUCT(JobPlan, (), (lease_seconds, workload, servers, client, gateway))
BOOST_DESCRIBE_STRUCT(JobStatus, (), (state, ops, errors))
BOOST_DESCRIBE_STRUCT(FlowReport, (), (ops, errors, error))
BOOST_DESCRIBE_STRUCT(Checkpoint, (), (elapsed_ns, ops, cpu_ns, latency_ns))
BOOST_DESCRIBE_STRUCT(LoadReport, (), (elapsed_ns, flows, latency, checkpoints))
BOOST_DESCRIBE_STRUCT(JobReport, (), (usage, load))
BOOST_DESCRIBE_STRUCT(TargetPlan, (), (lease_seconds, workload))
BOOST_DESCRIBE_STRUCT(Tally, (), (received, corrupt, first_corruption))

template <class Record>
std::string encode(const Record& record) {
  return json::write(record);
}

template <class Record>
Result<Record> decode(std::string_view text) {
  return json::read<Record>(text);
}

template std::string encode(const NodeInfo&);
template std::string encode(const JobPlan&);
template std::string encode(const JobStatus&);
template std::string encode(const JobReport&);
template std::string encode(const TargetPlan&);
template std::string encode(const Tally&);
template std::string encode(const Routes&);
template std::string encode(const RouterUsage&);
template std::string encode(const relay::Request&);
template std::string encode(const relay::Reply&);
template Result<NodeInfo> decode(std::string_view);
template Result<JobPlan> decode(std::string_view);
template Result<JobStatus> decode(std::string_view);
template Result<JobReport> decode(std::string_view);
template Result<TargetPlan> decode(std::string_view);
template Result<Tally> decode(std::string_view);
template Result<Routes> decode(std::string_view);
template Result<RouterUsage> decode(std::string_view);
template Result<relay::Request> decode(std::string_view);
template Result<relay::Reply> decode(std::string_view);

}  // namespace control
}  // namespace ulnet::selftest
