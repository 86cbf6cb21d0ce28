flow strings(name: String, ids: List<Any>, home: String)
  "Dear {nmae}"                      #! unbound symbol 'nmae' in a string (write {{nmae}} for the text); did you mean 'name'?
  read("{Name.first}")               #! did you mean 'name'?
  map(ids, expr: "fmt('{nmae}')", vars: { name })  #! in the 'expr' string: unbound symbol 'nmae'
  "{name} {{nmae}} /users/{id} {customer} ${HOME} \\p{Name} a{2}"
  parallel
    branch one
      inner = 1
  "{inner}"                          #! binds stay inside a branch of 'parallel'
flow types(t: Tickett, o: object, c: Ctx) -> Strng  #! unknown type 'Tickett' #! did you mean 'String'?
  xs: List<List<Int>> = []           #! unknown type 'Int'
  await ok: Boolean = "Go on?"       #! unknown type 'Boolean'; did you mean 'Bool'?
flow adding(xs: List<Number>)
  n = 0
  each x in xs, parallel: 2
    when x > 0
      n = n + x                      #! has its own copy of 'n', so this adds nothing up
  return n
flow finding(xs: List<Number>)
  found = null
  each x in xs, parallel: 2
    found = x                        #! line 23 reads the old value
  return "{found}"
flow branching
  total = 0
  repeat 2
    parallel
      branch one
        total = 1                    #! stays inside a branch of 'parallel'
      branch two
        total
  return total
flow harmless(xs: List<Number>, x: Any, sum: Number)
  text = ""
  when x
    each x in xs, parallel: 2
      text = read("a")
      len(text)
  else
    text
  text = "again"
  parallel
    branch sum
      sum = sum + 1
  return [x, text, sum]
