flow main(total: Number)
  totl + 1                           #! unbound symbol 'totl'; did you mean 'total'?
  "{nobody}" + peek earlier
  when total
    some = 1
  else
    some                             #! unbound symbol 'some'
  some
  repeat 3, until: done -> rounds
    when total
      [last, inner, rounds]          #! unbound symbol 'rounds'
    each item in [1]
      inner = item
    last = 1
    done = true
  parallel
    branch left
      private = 1
    branch right
      left                           #! unbound symbol 'left'
  [left, right, private]             #! 'private'; binds stay inside a branch of 'parallel'
  each one in rounds, parallel: 2 -> all
    hidden = one
  [all, hidden]                      #! 'hidden'; binds stay inside the body of a parallel 'each'
  race 1s -> won
    branch a
      mine = 1
    branch b
      mine                           #! unbound symbol 'mine'
  saga
    step
      booked = won
    undo
      booked
  scope held = now()
    used = held
  finally
    [used, mine]
  await answer = "person"
  ctx pack
    include answer, absent           #! unbound symbol 'absent'
  pack += held
  other += held                      #! unbound symbol 'other'
  sum = 0
  each n in [1]
    sum += n                         #! write 'sum = sum + n'
  repeat 10000001                    #! at most 10,000,000
    input                            #! unbound symbol 'input'
agent_loop turn
  input
journey greet
  flow
    anything
