"""`profspec run`: starts a program with a capture inside it.

In the launcher, `launcher` orders the steps, `process` runs the program and `signals` forwards to it.
In the program's interpreter, `startup` and `attach` begin the session. `handover` joins the two sides.
`collecting` serves the producers that capture a command from outside.
"""
