# Two Agents change a codebase at once, and a third reviews each change.
#   sarctl run examples/team --workspace YOUR_REPOSITORY -r "Add a --json option, and document it"
git:
  enabled: true
  check: [git, diff, --check, HEAD~1]   # put your tests here

agents:
  code: {instructions: Change the code and its tests.}
  docs: {instructions: Change the documentation.}
  review: {instructions: Review the change that was just merged and fix its faults.}

orchestration:
  schemaVersion: 3
  agents: [{name: code}, {name: docs}, {name: review}]
  collaborations:
    - {id: team, displayName: Team, memberAgentIds: [], renamePolicy: editable}
  scopedWorkflow:
    schemaVersion: 1
    rootAgentIds: [main]
    groups:
      - id: team
        leaderAgentId: main
        allowLeaderReconfiguration: false
        workflow:
          nodes:
            - {kind: agent, nodeId: code, agentId: code}
            - {kind: agent, nodeId: docs, agentId: docs}
            - {kind: agent, nodeId: review, agentId: review}
          input:
            source: input
            edges: [{kind: parallel, target: code}, {kind: parallel, target: docs}]
          routes:
            code: [{kind: strong, target: review}]
            docs: [{kind: strong, target: review}]
            review: [{kind: strong, target: finish}]
  input: {source: input, target: team}
  routes:
    team: [{kind: strong, target: main}]
  termination: {agent: main, condition: The requirement is met on main., decisionBy: main, automatic: false}
