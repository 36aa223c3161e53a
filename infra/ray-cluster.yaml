# A Ray cluster on GPU machines that you can reach by SSH. Copy this file, fill in the addresses, the user and the
# path of the virtual environment, and then (see docs/scaling.md):
#   ray up ray-cluster.yaml
#   ray exec ray-cluster.yaml --tmux 'cd WORKSPACE && ratchet run --profile cluster'
#   ray down ray-cluster.yaml
# `ray up` stops any Ray that is running on those machines, and adds two lines to the user's ~/.bashrc.
cluster_name: ratchet

# Without a token, whoever can reach Ray's ports can run code on every node. `ray up` makes one and hands it out.
auth_mode: token

provider:
  type: local
  # On a private network: Ray's traffic is not encrypted. The head's GPUs are used too.
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ratchet

# Ratchet with its extras `cluster` and `vllm`, on the file system that also holds the workspace.
setup_commands:
  - grep -qs ratchet-venv ~/.bashrc || echo 'source /shared/ratchet-venv/bin/activate' >> ~/.bashrc
  - grep -qs RAY_AUTH_MODE ~/.bashrc || echo 'export RAY_AUTH_MODE=token' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1 RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1 RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1
    ray start --address=$RAY_HEAD_IP:6379
