op log
  return append("log")
op log_then_read
  log()
  read("a")
flow warned(x: Any)
  retry 3
    append("a")                      #? the 'retry' on line 7 may repeat it
    read("a")
  retry 3
    retry 2
      log()                          #? 'append', which 'log' calls, is not idempotent
      assert x
  retry 3
    log_then_read()                  #? put it inside 'once'
  retry 3
    each item in x
      append(item)                   #? not idempotent
  retry 3
    parallel
      branch a
        append("a")                  #? not idempotent
      branch b
        now()
  once "outside"
    retry 3
      result = append("a")           #? not idempotent
      result.size
flow safe(x: Any)
  retry 3
    read("a")
    write(path: "a", content: "b")
    log()
    done = x.count != null
  retry 3
    once "a"
      append("a")
    memo logged = log()
    read("a")
  retry 1
    append("a")
    read("a")
  retry 3
    when x
      append("a")
    else
      read("a")
  retry 3
    append("a")
    try
      read("a")
  retry 3
    when x
      return append("a")
    read("a")
