# yaml-language-server: $schema=../../docs/workflow.schema.json
#
# Four programs shorten a round trip. No model, key or network is involved.
inputs: [cities.csv]

agents:
  main: {command: [python3, judge.py]}
  plan: {command: [python3, plan.py]}
  improve: {command: [python3, improve.py]}
  measure: {command: [python3, measure.py]}

orchestration:
  agents:
    - {name: plan, description: Lay out a first tour.}
    - {name: improve, description: Propose a shorter tour.}
    - {name: measure, description: Check the proposal and keep the best tour.}
  input: {source: input, target: plan}
  routes:
    plan: [{target: measure, kind: strong}]
    improve: [{target: measure, kind: strong}]
    measure: [{target: improve, kind: strong}]
  loops:
    - {id: shorten, from: measure, to: improve, maxIterations: 3, exitTo: main}
  termination:
    agent: main
    condition: A whole batch of rounds gains less than one percent.
    decisionBy: main
    automatic: false
