# Sums callgrind's dumps, one for each case. Only the program's own code counts, less the verbs
# double: what the C library runs depends on the CPU's model. A call into a library has a flat price.
BEGIN { library_call = 20 }
/^desc: Trigger: Client Request:/ { name = $6; messages[name] = $5 }
/^ob=/ { in_program = /message_loop$/ }
/^fn=/ { counts = in_program && !/verbs_double::|^fn=(ibv|rdma)_/ }
/^cob=/ { leaves = !/message_loop$/ }
/^calls=/ {
  if (counts && leaves) total[name] += library_call * substr($1, 7)
  leaves = 0
  getline # The cost of the callee.
  next
}
/^[0-9]/ && counts { total[name] += $2 }
END { for (name in messages) printf "%s %.0f\n", name, total[name] / messages[name] }
