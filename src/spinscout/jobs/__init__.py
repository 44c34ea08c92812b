"""The worker process that runs a job for Slicer's panels and CLI modules, its supervisor, and their events.

A client (`process`) writes a request into a job directory and starts `supervisor`, which starts `worker`. Both append
`events` to a file in that directory, which the client polls.
"""
