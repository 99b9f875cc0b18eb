"""What someone writes who has profiled their loader.

Each crops in the source's coordinates before one `cv2.resize` into a preallocated array, flips and swaps channels
in place, and delivers bytes with the channels last. None indexes, checks or antialiases.
"""
