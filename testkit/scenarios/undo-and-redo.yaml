name: undo and redo walk the history, and a dry run stays out of it
pack: records
setup:
  - id: records.add
    input: {records: [{id: a, x: 0, "y": 0}, {id: b, x: 4, "y": 2}]}
plan:
  - {id: records.add, input: {records: [{x: 7, "y": 7}]}}
  - {id: records.translate, input: {ids: [a], dx: 1.5, dy: 1}}
  - {id: records.remove, input: {ids: [b]}}
  - undo
  - undo
  - redo
  - {id: records.remove, input: {ids: [a]}, dryRun: true}
expect:
  entityCount: 3
  undoDepth: 3
  entities: {a: {x: 1.5, "y": 1}, b: {x: 4}}
  auditSequence: [records.add, records.remove, history.undo, history.redo]
