// The commands, by the file that carries them out.
#pragma once

#include <ulnet/result.hpp>

namespace ulnet::admin {

class Call;

// net_commands.cpp
Result<void> lnet_configure(Call& call);
Result<void> lnet_unconfigure(Call& call);
Result<void> net_add(Call& call);
Result<void> net_del(Call& call);
Result<void> net_set(Call& call);
Result<void> route_add(Call& call);
Result<void> route_del(Call& call);
Result<void> peer_add(Call& call);
Result<void> peer_del(Call& call);
Result<void> peer_set(Call& call);
Result<void> set_setting(Call& call);
Result<void> import_files(Call& call);
Result<void> reload_files(Call& call);
Result<void> without_effect(Call& call);

// show_commands.cpp
Result<void> net_show(Call& call);
Result<void> route_show(Call& call);
Result<void> routing_show(Call& call);
Result<void> peer_show(Call& call);
Result<void> peer_list(Call& call);
Result<void> global_show(Call& call);
Result<void> stats_show(Call& call);
Result<void> stats_reset(Call& call);
Result<void> export_all(Call& call);
Result<void> list_nids(Call& call);
Result<void> debug_recovery(Call& call);
Result<void> debug_peer(Call& call);
Result<void> debug_nidlist(Call& call);

// rule_commands.cpp
Result<void> udsp_add(Call& call);
Result<void> udsp_del(Call& call);
Result<void> udsp_show(Call& call);
Result<void> fault_add(Call& call);
Result<void> fault_del(Call& call);
Result<void> fault_show(Call& call);
Result<void> fault_reset(Call& call);

// probe_commands.cpp
Result<void> ping_nids(Call& call);
Result<void> discover_nids(Call& call);
Result<void> trace_nid(Call& call);
Result<void> which_nid(Call& call);

// lctl_commands.cpp
Result<void> network(Call& call);
Result<void> add_route(Call& call);
Result<void> del_route(Call& call);
Result<void> show_route(Call& call);
Result<void> mark(Call& call);

// rpc_commands.cpp
Result<void> rpc_stats(Call& call);
Result<void> rpc_calls(Call& call);
Result<void> rpc_slow(Call& call);

// doctor.cpp
Result<void> doctor(Call& call);

// overview_commands.cpp
Result<void> top(Call& call);
Result<void> table(Call& call);
Result<void> graph(Call& call);
Result<void> conn_list(Call& call);
Result<void> metrics_show(Call& call);

}  // namespace ulnet::admin
