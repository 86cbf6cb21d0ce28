op ping
  pong()
op pong
  ping()                             #! recursion is not allowed: ping -> pong -> ping
op selfish
  selfish()                          #! selfish -> selfish
op save
  stamp()
op stamp
  now()
flow main
  with_tools ["read", "save", "stamp", "ping", "len"]
    len("a")
    first([read("a")])
    detect_intent()
    ping()
    write(path: "a", content: "b")   #! 'write' is not in the 'with_tools' list on line 12
    save()                           #! through save -> stamp -> now
    with_tools ["append"]
      append("a")                    #! on line 12
      read("a")                      #! on line 19
      now()                          #! on line 19
  with_tools ["now"]
    stamp()                          #! 'stamp' is not in
  with_tools ["save", "stamp", "now"]
    save()
  with_tools ["raed"]                #! unknown operation 'raed'; did you mean 'read'?
    read("a")
  send(channel: "a", message: "b")   #! unknown operation 'send'
op described
  description "Fine"
  risk "Destructive"
  idempotency "NON_IDEMPOTENT"
  effects [Read, "network"]
  limits { dispatches: 0, timeout_ms: 500 }
  expose true
  now()
op misdescribed
  descripton "Typo"                  #! did you mean 'description'?
  risk "hihg"                        #! unknown risk 'hihg'; did you mean 'high'?
  risk low                           #! 'risk' is already set
  idempotency 1                      #! must be a word
  effects [read, zzz]                #! unknown effect 'zzz'
  limits { dispatches: -1, bytes: 1 }  #! at least 0 #? 'bytes' has no effect here
  expose "yes"                       #! true or false
  view "short"                       #? 'view' has no effect here
  now()
