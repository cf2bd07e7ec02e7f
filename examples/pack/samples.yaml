setup:
  - {id: stock.book, input: {article: bolt, change: 5}}
samples:
  - {id: stock.count, input: {article: bolt}}
  - {id: stock.book, input: {article: nut, change: 2}}
  - {id: stock.book, input: {article: bolt, change: -5}}
