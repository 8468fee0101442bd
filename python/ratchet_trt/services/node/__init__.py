"""A DICOM node: it takes in radiographs, and sends their reports to an archive.

Threads of `receiver` put images in the spool's inbox. The thread of `reporter` turns the inbox into
the outbox, and that of `sender` empties it. All that matters is in the spool, so any of them may be
stopped at any instant.
"""
