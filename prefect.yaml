# Deployments for a Prefect work pool, in place of `spfusion serve`. The pool's workers need
# spfusion installed, and must see the definition and the data at these paths.
#
#   prefect work-pool create spfusion --type process
#   SPFUSION_DEFINITION=/path/to/lab.yaml prefect deploy --all
#   prefect worker start --pool spfusion --limit 1
name: spfusion

# The flows are imported from the installed package, so there is no code to fetch.
pull: []

deployments:
  - name: pool
    entrypoint: spfusion.flows.process.process_captures
    parameters:
      definition: "{{ $SPFUSION_DEFINITION }}"
    schedules:
      - cron: "*/5 * * * *"
    work_pool:
      name: spfusion

  - name: pool
    entrypoint: spfusion.flows.train.train_network
    work_pool:
      name: spfusion
