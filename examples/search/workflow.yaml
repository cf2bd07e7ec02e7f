# yaml-language-server: $schema=../../docs/workflow.schema.json
#
# Six trainings of a small network run as experiments, while the Agent that started them sleeps.
# They run on this machine, or on Slurm if sard has SAR_BACKENDS=slurm.
#   sarctl run examples/search
#   sarctl experiments RUN --sort accuracy --desc
inputs: [train.py]

agents:
  search: {command: [python3, search.py], experimentMcp: true}
  main: {command: [sarctl, call, complete_project, '{"rationale": "The grid is searched."}']}

orchestration:
  agents:
    - {name: search, description: Find the best width and learning rate.}
  input: {source: input, target: search}
  routes:
    search: [{target: main, kind: strong}]
  termination: {agent: main, condition: Each setting has a result., decisionBy: main, automatic: false}
