"""Two Ray nodes on loopback. Prints their address, and kills one when it reads a line."""

import sys

from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with the dashboard and usage statistics off, this server asks cloud metadata addresses
# where it runs, and reports that statistics are off. Tasks do not need it.
assert Node.start_api_server
Node.start_api_server = lambda *_, **__: None

local = {"node_ip_address": "127.0.0.1", "include_dashboard": False}
quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
cluster = Cluster()
cluster.add_node(**local, no_monitor=True, include_log_monitor=False, _system_config=quick)
second = cluster.add_node(**local)
print(cluster.address, flush=True)
if sys.stdin.readline():
    cluster.remove_node(second, allow_graceful=False)
sys.stdin.read()
cluster.shutdown()
