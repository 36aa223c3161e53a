#!/usr/bin/env bash
# Starts Ray on every node of a Slurm allocation, and runs `ratchet run ARGUMENTS` on it. In a workspace that all the
# nodes share, with Ratchet's virtual environment active:
#   sbatch --nodes=1 --gpus-per-node=8 CHECKOUT/infra/slurm-run.sh --profile cluster
# The run is named slurm-JOBID unless you give --name. See docs/scaling.md.
#
# 15 minutes before the time limit, the run saves its step, and the job requeues itself and resumes. For another notice,
# give sbatch --signal=B:USR1@SECONDS and set RATCHET_NOTICE_SECONDS to match. A run that fails is not requeued.
# `scancel --batch --signal=TERM JOBID` saves the step and ends the job; submit with --name slurm-JOBID to resume.
# A plain scancel, preemption or a failed node costs the steps since the last checkpoint.
# RAY_PORT (6379) is the head's port, and STARTUP_SECONDS (300) is how long the head may take to answer.
#SBATCH --job-name=ratchet
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Only to this script, 15 minutes before the time limit. RATCHET_NOTICE_SECONDS, below, must say the same.
#SBATCH --signal=B:USR1@900
set -euo pipefail

fail() {
    echo "$*" >&2
    exit 1
}

[ -n "${SLURMD_NODENAME:-}" ] || fail "Submit this script with sbatch."
[ -f params.yaml ] || fail "Submit this in a workspace: $PWD has no params.yaml. 'ratchet init' makes one."
for program in ratchet ray; do
    command -v $program >/dev/null || fail "There is no $program. Activate an environment with ratchet-rl[cluster]."
done

# Slurm runs a copy of this script, so telemetry.env is out of reach.
export DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1 RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1
# Where a step and its checkpoint might take longer than this, the run saves every step.
export RATCHET_NOTICE_SECONDS=${RATCHET_NOTICE_SECONDS:-900}
[[ $RATCHET_NOTICE_SECONDS =~ ^[1-9][0-9]*$ ]] || fail "RATCHET_NOTICE_SECONDS must be a whole number of seconds."
# Without a token, whoever can reach Ray's ports can run code as you. This one lasts as long as the allocation.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
RAY_ADDRESS=$(hostname):${RAY_PORT:=6379}
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_ADDRESS

# Slurm ends these steps with the job.
start_ray() {
    local nodes=$1 which=$2
    shift 2
    srun --overlap --whole --kill-on-bad-exit=0 --nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 "$which" \
        ray start --block "$@" &
}

start_ray 1 --nodelist="$SLURMD_NODENAME" --head --port="$RAY_PORT" --include-dashboard=false
head=$!
until ray status >/dev/null 2>&1; do
    kill -0 $head 2>/dev/null || fail "Ray's head did not start. Its output is above."
    ((SECONDS < ${STARTUP_SECONDS:=300})) || fail "Ray's head did not answer within $STARTUP_SECONDS s."
    sleep 1
done
if ((SLURM_JOB_NUM_NODES > 1)); then
    start_ray $((SLURM_JOB_NUM_NODES - 1)) --exclude="$SLURMD_NODENAME" --address="$RAY_ADDRESS"
fi

out_of_time=false
last_moment=0
# $! is the run from the moment that it starts.
trap 'kill -TERM $! || true' TERM
trap 'out_of_time=true; last_moment=$((SECONDS + RATCHET_NOTICE_SECONDS - 30)); kill -TERM $! || true' USR1
# A requeued job keeps its id, so it resumes the same run. A --name among the arguments takes precedence.
ratchet run --name "slurm-$SLURM_JOB_ID" "$@" --set engines.ray.address=auto &
run=$!

# A signal interrupts `wait` while the run is still saving.
while kill -0 $run 2>/dev/null; do
    if ! $out_of_time; then
        wait $run || true
    elif ((SECONDS < last_moment)); then
        sleep 0.2
    else
        # Slurm does not requeue a job that reaches its time limit. Requeuing ends the run, which resumes from its
        # last checkpoint.
        echo "The run has not stopped in time, so the job is requeued without its unfinished step." >&2
        scontrol requeue "$SLURM_JOB_ID"
        exit 143
    fi
done
status=0
wait $run || status=$?

# 143 is a run that stopped on SIGTERM. One that failed would only fail again.
if $out_of_time && ((status == 143)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
