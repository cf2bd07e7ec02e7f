name: a model corrects a refused call
pack: records
setup:
  - id: records.add
    input: {records: [{id: a, x: 0, "y": 0, props: {kind: well}}, {id: b, x: 4, "y": 2}]}
plan:
  goal: Move the well two to the east and delete the other record.
  calls:
    - {tool: records__query, arguments: {propsEquals: {kind: well}}}
    - {tool: records__translate, arguments: {ids: [a], dx: east}}
    - {tool: records__translate, arguments: {ids: [a], dx: 2, dy: 0}}
    - {tool: records__remove, arguments: {ids: [b]}}
expect:
  entityCount: 1
  entities: {a: {x: 2, props: {kind: well}}, b: null}
  outcomes: {records.translate: true}
