"""What the headers inside a video's packets say of its frames, without decoding any.

Each reader knows the usual streams of one codec. It raises `UnsureError` at anything whose effect on the
decoder it cannot foretell, and the video is then decoded whole.
"""
