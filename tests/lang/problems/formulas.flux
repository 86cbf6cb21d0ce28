flow main(xs: List<Any>, limit: Number, more: Any)
  filter(xs, where: "len(it) > limit", vars: { limit })
  filter(xs, where: "it > limit", vars: more)
  filter(xs, where: "it > limit")    #! only 'it' and the fields of 'vars'
  filter(xs, where: "it >")          #! expected an expression
  map(xs, expr: "read(it)")          #! only pure functions
  map(xs, expr: "lenn(it)")          #! did you mean 'len'?
