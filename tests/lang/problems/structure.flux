flow arms(xs: List<Any>)
  parallel
    branch a
      when xs
        return 1                     #! cannot leave a branch of 'parallel'
    branch a                         #! branch 'a' is already used on line 3
      2
    branch                           #! a name for the branch
      3
  race 1s
    branch a
      return 1                       #! cannot leave a branch of 'race'
  each x in xs, parallel: 2
    return x                         #! a parallel 'each'
  each x in xs
    return x
flow bounds(xs: List<Any>)
  loop for 1s, every: 0              #! no bound
    now()
  retry 0                            #! at least 1
    now()
  each x in xs, parallel: 0          #! at least 1, not 0
    x
  repeat -1                          #! at least 0, not -1
    now()
flow labels(x: Any)
  checkpoint "a"
  checkpoint "a"                     #! checkpoint 'a' is already used
  when x
    checkpoint "b"                   #! only at the top level of a flow
  match x
    case 1
    case true
    case "1"
    case 1.0                         #! case 1 is already handled
    case { a: 1, b: 2 }
    case { b: 2, a: 1 }              #! already handled
  @effect(netwrok)                   #! unknown effect 'netwrok'; did you mean 'network'?
  @effect(write)
  y = now()
op inner
  checkpoint "a"                     #! only at the top level of a flow
flow unreachable(x: Any)
  when x
    return 1
    now()                            #? unreachable code
    now()
  try
    return now()
  once "first"
    return 1
  when x
    return 1
  else
    return 2
  now()                              #? line 52 always returns
