"""The emulator's process: MiniStack, with the work that AWS does between services corrected.

MiniStack keeps the resources and answers the APIs. The modules here run the functions and move
the messages. `ministack_internals` lists what they use of MiniStack.
"""
