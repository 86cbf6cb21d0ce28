permissions
  allow [raed]                       #! unknown operation 'raed'; did you mean 'read'?
  deny read                          #! must be a list of names
permissions                          #! 'permissions' is already declared
agnet a                              #! unknown declaration 'agnet'; did you mean 'agent'?
board work                           #! 'board' declarations are not supported
  column todo
agent helper
  modle "mock"                       #! unknown agent key 'modle'; did you mean 'model'?
  description "a"                    #? no effect beside 'instructions'
  instructions "b"
  datasources [dcos]                 #! unknown datasource 'dcos'; did you mean 'docs'?
  loop adaptiv                       #! did you mean 'adaptive'?
  tools [secret "A"]                 #! must be a list of names
datasource docs                      #! needs 'path'
  kind markdown
datasource api
  kind "openapi"                     #! the datasource kind 'openapi' is not supported
  anything 1
channel room                         #! its name is not a supported one
channel hook
  kind webhok                        #! not supported; did you mean 'webhook'?
channel odd
  kind [cli]                         #! 'kind' must be a String
channel cron
  schedule "* * * *"                 #! five fields, or six with seconds first, not 4
channel schedule
  schedul "* * * * *"                #! did you mean 'schedule'?
channel cli
  addr "a"                           #! unknown channel key 'addr'
channel slack                        #! needs 'bot_token' #! needs 'app_token'
channel connector
  credentials { a: 1, a: 2 }         #! field 'a' is given twice
trigger neither                      #! needs 'on' #! needs 'run JOURNEY' or 'agent NAME'
trigger both
  on startup
  run gret                           #! unknown journey 'gret'; did you mean 'greet'?
  agent helper                       #! not both
trigger both                         #! trigger 'both' is already declared
  on startup
  on cli                             #! 'on' is already set
  run main                           #! declare it with 'journey'
flow main
journey greet
  agent helpr                        #! unknown agent 'helpr'; did you mean 'helper'?
  flow
    now()
