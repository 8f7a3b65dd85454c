"""Every transition of a run. Nothing here touches a socket, a file or a clock: `hmr_server.scheduler` adds those.

Theory of operation. A run is a sequence of numbered tasks, each given to some parties, and it goes through phases:

    join      every party calls
    start     agree -> train -> [joint]                                           only a private run has it here
    opening   measure -> the strategy's own tasks -> [joint -> measure]
    exchange  (turn -> learn -> [judge -> adopt] -> [measure])* -> settle       a private run has none
    ending    finish -> collect

Only one task is open at a time. `steps.accept` strikes a party off when it reports, and `attendance` when it misses its
deadline. When nobody is left, `steps.advance` closes the task. `rounds` adds up its sums, and may give it again.
Otherwise the phase's own module says what follows: a kind of task, or another phase. Who gets that task is in
`hmr_common.protocol.tasks`. Only `resuming` ever takes a run back, and `succession` says which run comes next.

`run.Run` is the whole state.
"""
