"""A DICOM node: it takes in radiographs, and sends their reports to an archive.

Threads of `receiver` put images in the spool's inbox. One loop turns the inbox into the outbox
(`reporter`) and empties that (`sender`). All that matters is in the spool, so any of them may be
stopped at any instant.
"""
