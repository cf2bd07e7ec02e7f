name: more than there is cannot be shipped
pack: stock
setup:
  - {id: stock.book, input: {article: bolt, change: 5}}
plan:
  - {id: stock.book, input: {article: nut, change: 2}}
  - undo
  - {id: stock.book, input: {article: bolt, change: -6}}
expect:
  entityCount: 1
  undoDepth: 1
  entities: {bolt: {count: 5}, nut: null}
  auditSequence: [stock.book, history.undo]
  outcomes: {stock.book: false}
