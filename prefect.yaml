# `ratchet deploy` sets these up. `settings` are as for --set, and times are UTC.
name: ratchet
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $RATCHET_WORKSPACE }}"

definitions:
  shared: &shared
    work_pool: &pool
      name: ratchet-gpu
      job_variables:
        env:
          RATCHET_WORKSPACE: "{{ $RATCHET_WORKSPACE }}"
          # A run that needs the server while it restarts waits for it. The pauses double, from two seconds.
          PREFECT_CLIENT_MAX_RETRIES: "10"
    # Set no concurrency_limit: Prefect ends a run under one when its server restarts. The flows themselves cancel a
    # run that would repeat one that is still going.

deployments:
  - <<: *shared
    name: chain
    description: Trains through the stages, if the settings, the data or your own code have changed.
    entrypoint: ratchet.flows.continual.continual
    parameters: {profile: laptop, settings: [publish.push=true]}
    schedules: [{slug: nightly, cron: "0 2 * * *"}]
  - <<: *shared
    name: learn
    description: Trains the champion on each batch that is new in the inbox, which may be s3://BUCKET/PREFIX.
    entrypoint: ratchet.flows.learn.learn
    parameters: {profile: laptop, settings: [publish.push=true], inbox: inbox, best_of_sweep: false}
    schedules: [{slug: nightly, cron: "0 4 * * *"}]
  - <<: *shared
    name: sweep
    description: Adds trials to the search of sweep.space on validation tasks.
    entrypoint: ratchet.flows.sweep.sweep
    parameters: {profile: laptop, settings: [publish.push=true], extend: true}
    schedules: [{slug: weekly, cron: "0 6 * * 6"}]
  - <<: *shared
    name: champion
    description: Measures the champion again on validation tasks.
    entrypoint: ratchet.flows.champion.champion
    parameters: {profile: laptop, settings: [publish.push=true]}
    schedules: [{slug: daily, cron: "0 12 * * *"}]
  - <<: *shared
    name: cluster
    description: Trains on the Ray cluster that its worker is part of. Each stage asks Ray for its GPUs.
    entrypoint: ratchet.flows.continual.continual
    parameters: {profile: gpu, settings: [engines.sampler.kind=vllm, engines.ray.address=auto, publish.push=true]}
    work_pool: {<<: *pool, name: ratchet-cluster}
